"""From a table and its options to the columns' roles, the estimators and the splits."""

"""From predictions to scores, tests and the verdict."""

"""`compare`: several methods on several tables, with tests on each table and across them."""

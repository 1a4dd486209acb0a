"""What every command knows of a table: its columns, contexts, labels, roles and messages."""

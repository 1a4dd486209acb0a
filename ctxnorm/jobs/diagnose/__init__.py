"""Which columns are primary, contextual or irrelevant. docs/diagnose.md gives the method."""

"""One folder for each job: it runs, judges, and declares its result."""

"""Methods, and fitting them out of fold."""

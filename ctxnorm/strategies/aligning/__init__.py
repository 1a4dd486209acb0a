"""The numerical parts of the aligner."""

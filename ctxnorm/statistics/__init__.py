"""Splitters, measures, paired tests and intervals."""

"""Correcting a file into another, chunk by chunk."""

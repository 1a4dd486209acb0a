"""Fitting and predicting every variant on every split."""

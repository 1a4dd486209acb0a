"""The audit of a correction: is the context gone, and are the covariates still there?"""

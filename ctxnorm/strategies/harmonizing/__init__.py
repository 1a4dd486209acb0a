"""The parts of the harmonizer: the covariates, their effects, and the empirical Bayes step."""

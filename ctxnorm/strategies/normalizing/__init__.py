"""The parts of the normalizer: its forms, scales, shrinkage, baselines and regression."""

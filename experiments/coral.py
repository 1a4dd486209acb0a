"""CORAL (Sun, Feng and Saenko, 2016): give each context the training rows' mean and covariance."""

import numpy as np

import ctxnorm


class Coral(ctxnorm.ContextualTransformer):
    def fit_reference(self, X, context, y):
        self.reference_ = self.estimate_context(X)

    def estimate_context(self, X):
        # The paper adds the identity, which keeps the covariance of few rows invertible.
        variances, axes = np.linalg.eigh(np.cov(X.T, ddof=len(X) > 1) + np.eye(X.shape[1]))
        return X.mean(axis=0), axes * np.sqrt(variances) @ axes.T

    def transform_context(self, X, estimate):
        (mean, root), (reference_mean, reference_root) = estimate, self.reference_
        return (X - mean) @ np.linalg.solve(root, reference_root) + reference_mean

"""A shrunk covariance as a few axes beside a multiple of the identity, so that it may be wide."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import svd

from ctxnorm.statistics.wide_tables import ledoit_wolf_share

_ROUNDING = 16 * np.finfo(np.float64).eps
# Relative to the largest variance, what is below this is no variance at all.
_NEGLIGIBLE = 1e-13


class Covariance(NamedTuple):
    """The covariance of the features that vary, once they are divided by `scale`.

    It has the `variances` along the orthonormal rows of `axes`, and `rest` in any other direction.
    """

    mean: np.ndarray
    scale: np.ndarray
    varies: np.ndarray
    axes: np.ndarray
    variances: np.ndarray
    rest: float

    def whiten(self, X: np.ndarray) -> np.ndarray:
        """A gap counts as the mean."""
        return self._times_power(np.nan_to_num((X - self.mean) / self.scale), -0.5)

    def colour(self, white: np.ndarray) -> np.ndarray:
        """The inverse of `whiten`."""
        return self._times_power(white, 0.5) * self.scale + self.mean

    def _times_power(self, values: np.ndarray, power: float) -> np.ndarray:
        part, result, rest = values[:, self.varies], values.copy(), self.rest**power
        along_axes = part @ self.axes.T * (self.variances**power - rest)
        result[:, self.varies] = rest * part + along_axes @ self.axes
        return result


def centred(X: np.ndarray, fallback: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean, or `fallback` if it is all gaps; and the deviations from it."""
    X = np.asarray(X, dtype=np.float64)
    counts = (~np.isnan(X)).sum(axis=0)
    mean = np.where(counts > 0, np.nansum(X, axis=0) / np.maximum(counts, 1), fallback)
    # The mean of a constant is rounded, and must not leave deviations to be blown up.
    is_constant = np.fmax.reduce(X) - np.fmin.reduce(X) <= _ROUNDING * np.abs(mean)
    return mean, (X - mean) * ~is_constant


def spread(deviations: np.ndarray, fallback: np.ndarray | float) -> np.ndarray:
    """Each column's root mean square, or `fallback` if that is 0."""
    counts = np.maximum((~np.isnan(deviations)).sum(axis=0), 1)
    # Unlike a sum of squares, this neither overflows nor underflows.
    root = np.hypot.reduce(np.nan_to_num(deviations), initial=0.0) / np.sqrt(counts)
    return np.where(root > 0, root, fallback)


def shrunk_covariance(
    mean: np.ndarray, deviations: np.ndarray, scale: np.ndarray, shrinkage: float | str
) -> Covariance:
    """Shrunk toward the mean variance times the identity, by a share or by "auto"."""
    values = np.nan_to_num(deviations / scale)
    varies = values.any(axis=0)
    if not varies.any():
        return Covariance(mean, scale, varies, np.empty((0, 0)), np.empty(0), 1.0)
    # Dividing by the values that are there keeps gaps from lowering a feature's variance.
    values = values[:, varies] / np.sqrt((~np.isnan(deviations[:, varies])).sum(axis=0))
    _, singular, axes = svd(values, full_matrices=False, lapack_driver="gesvd")
    variances = singular**2
    squares = np.sum(variances**2)
    share = ledoit_wolf_share(values, squares) if isinstance(shrinkage, str) else shrinkage
    rest, least = share * variances.sum() / values.shape[1], _NEGLIGIBLE * variances[0]
    is_kept = variances > least
    variances = (1 - share) * variances[is_kept] + rest
    # With no shrinkage, a direction in which the rows do not vary is left as it is.
    return Covariance(mean, scale, varies, axes[is_kept], variances, rest if rest > least else 1.0)

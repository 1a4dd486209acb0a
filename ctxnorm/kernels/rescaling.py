"""Shifting and scaling the features of a large table by group."""

import numpy as np

from ctxnorm.kernels.fallback import compiled_or_plain
from ctxnorm.kernels.features import LooseColumns


def rescaled(
    features: LooseColumns,
    groups: np.ndarray,
    location: np.ndarray,
    scale: np.ndarray,
    *,
    divides: bool,
) -> np.ndarray:
    """``x - location``, times the scale or divided by it. To divide by 0 gives 0."""

    def compiled() -> np.ndarray:
        from ctxnorm.kernels.grouped import transform

        return transform.rescaled(features, groups, location, scale, divides=divides)

    def plain() -> np.ndarray:
        output = features.stacked()
        for column, own, factor in zip(output.T, location.T, scale.T, strict=True):
            shifted = column - own[groups]
            if divides:
                column[:] = shifted / np.where(factor > 0, factor, np.inf)[groups]
            else:
                column[:] = shifted * factor[groups]
        return output

    return compiled_or_plain(compiled, plain)

"""A strategy of one's own: subtract each context's median.

ctxnorm ablate FILE ... --strategy experiments/median_centering.py:MedianCentering
"""

import numpy as np

import ctxnorm


class MedianCentering(ctxnorm.ContextualTransformer):
    after = None  # run first, not after normalization

    def estimate_context(self, X):
        return np.median(X, axis=0)

    def transform_context(self, X, estimate):
        return X - estimate


if __name__ == "__main__":
    ctxnorm.testing.check_strategy(MedianCentering)
    vowel = ctxnorm.datasets.load_vowel()
    roles = {"target": "vowel", "context": "speaker", "expand": "sex", "split": "split"}
    print(
        ctxnorm.ablate(vowel, **roles, group="speaker", classifier="nn", strategy=MedianCentering)
    )

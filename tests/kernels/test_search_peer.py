import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.neighbors import KNeighborsClassifier

from ctxnorm import NearestNeighborClassifier
from ctxnorm.kernels.neighbors import METRICS


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize("metric", [*METRICS, math.dist])
def test_predictions_equal_scikit_learns_unless_the_vote_is_tied(metric, weights):
    rng = np.random.default_rng(0)
    X, y, queries = rng.normal(size=(30, 4)), rng.integers(3, size=30), rng.normal(size=(20, 4))
    options = {"metric": metric, "weights": weights, "p": 3 if metric == "minkowski" else 2}
    n_tied = 0
    for k in (1, 2, 3, 4, 5, 8, 15, 30):
        peer = KNeighborsClassifier(k, algorithm="brute", **options).fit(X, y)
        ours = NearestNeighborClassifier(k, **options).fit(X, y).predict(queries)
        shares = peer.predict_proba(queries)
        leading = shares == shares.max(axis=1, keepdims=True)
        tied = leading.sum(axis=1) > 1
        assert_array_equal(ours[~tied], peer.predict(queries)[~tied])

        # scikit-learn gives a tied vote to the first class; we give it to the nearer voters.
        distances, rows = peer.kneighbors(queries)
        summed = np.column_stack([(distances * (y[rows] == c)).sum(axis=1) for c in range(3)])
        assert_array_equal(ours[tied], np.where(leading, summed, np.inf).argmin(axis=1)[tied])
        n_tied += tied.sum()
    assert 0 < n_tied < 60 if weights == "uniform" else n_tied == 0

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist

from ctxnorm.kernels import coded_search
from ctxnorm.kernels.coded_rows import CodedRows
from ctxnorm.kernels.coded_search import CodedIndex, SharedSearch

DRAWS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    # Sums of tenths differ in their last bit, and become equal once 2 is added.
    "tenths": lambda rng, shape: rng.integers(12, size=shape) / 10,
    "all equal": lambda rng, shape: np.ones(shape),
}


def neighbours(index, queries, k, metric):
    return [
        list(zip(block.distances[start:stop], block.indices[start:stop], strict=True))
        for block in index.search(queries, k, metric, 2, 1)
        for start, stop in zip(block.offsets[:-1], block.offsets[1:], strict=True)
    ]


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
@pytest.mark.parametrize(("k", "metric"), [(1, "manhattan"), (4, "manhattan"), (1, "euclidean")])
@pytest.mark.parametrize("n_categories", [3, 70])
def test_the_neighbours_are_those_of_the_one_hot_columns(
    monkeypatch, draw, k, metric, n_categories
):
    monkeypatch.setattr(coded_search, "BLOCK_SIZE", 0)
    rng = np.random.default_rng(0)
    train, queries = draw(rng, (150, 5)), draw(rng, (200, 5))
    codes, asked = np.arange(150) % n_categories, rng.integers(n_categories + 2, size=200)
    search = SharedSearch(train)
    for count in (0, n_categories):
        one_hot = np.eye(n_categories + 2)[:, :count]
        dense = np.hstack([queries, one_hot[asked]]), np.hstack([train, one_hot[codes]])
        expected = [
            sorted((distance, at) for at, distance in enumerate(row) if distance <= radius)
            for row in cdist(*dense, metric.replace("manhattan", "cityblock"))
            for radius in [np.sort(row)[k - 1]]
        ]
        index = CodedIndex(CodedRows(train, codes, count, search))
        assert neighbours(index, CodedRows(queries, asked, count), k, metric) == expected


def test_a_new_category_sets_no_column():
    rows = CodedRows(np.array([[5.0], [6.0]]), np.array([1, 3]), 3)
    assert_array_equal(rows.dense(), [[5, 0, 1, 0], [6, 0, 0, 0]])

"""Sharing evidence between rows of one context that lie close together."""

import numpy as np
from scipy import sparse

from ctxnorm.context import rows_by_context
from ctxnorm.kernels.neighbors import search_neighbors

_ROUNDS = 20
# The share of a row's value that comes from its neighbours, and through them from theirs.
_REACH = 0.99


def smoothed(values: np.ndarray, features: np.ndarray, codes: np.ndarray, k: int) -> np.ndarray:
    """Average `values` over each context's graph of mutual k nearest neighbours."""
    graph = mutual_neighbors(features, codes, k)
    walk = sparse.diags_array(1 / graph.sum(axis=1)) @ graph
    current = values
    for _ in range(_ROUNDS):
        current = (1 - _REACH) * values + _REACH * (walk @ current)
    return current


def mutual_neighbors(features: np.ndarray, codes: np.ndarray, k: int) -> sparse.csr_array:
    """Links between rows of a context that are each among the other's k nearest, and to itself."""
    sources, targets = [], []
    for rows in rows_by_context(codes).values():
        points = np.ascontiguousarray(features[rows], dtype=np.float64)
        count = min(k + 1, len(rows))
        for block in search_neighbors(points, queries=points, k=count, metric="euclidean"):
            sources.append(rows[block.rows][block.owners()])
            targets.append(rows[block.indices])
    links = np.concatenate(sources), np.concatenate(targets)
    near = sparse.csr_array((np.ones(len(links[0])), links), shape=(len(codes), len(codes)))
    return near.multiply(near.T)

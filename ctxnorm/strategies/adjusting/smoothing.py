"""Sharing evidence between rows of one context that lie close together."""

from typing import Any

import numpy as np
from scipy import sparse

from ctxnorm.core.contexts import rows_by_context
from ctxnorm.kernels.neighbors import search_neighbors

_ROUNDS = 20
# The share of a row's value that comes from its neighbours, and through them from theirs.
_REACH = 0.99
#: More would link rows of different classes.
MOST_NEIGHBORS = 10


def neighbors_by_mix(codes: np.ndarray, mix: np.ndarray) -> np.ndarray:
    """For each context, the further rows that a middling class has there in the training mix."""
    return np.clip(np.rint(np.bincount(codes) * np.median(mix)) - 1, 0, MOST_NEIGHBORS).astype(int)


def smoothed(values: np.ndarray, features: np.ndarray, codes: np.ndarray, k: Any) -> np.ndarray:
    """Average `values` over each context's graph of mutual k nearest neighbours.

    `k` is a number, or one for each context.
    """
    graph = mutual_neighbors(features, codes, k)
    walk = sparse.diags_array(1 / graph.sum(axis=1)) @ graph
    current = values
    for _ in range(_ROUNDS):
        current = (1 - _REACH) * values + _REACH * (walk @ current)
    return current


def mutual_neighbors(features: np.ndarray, codes: np.ndarray, k: Any) -> sparse.csr_array:
    """Links between rows of a context that are each among the other's k nearest, and to itself."""
    sources, targets = [], []
    k = np.broadcast_to(k, codes.max() + 1)
    for code, rows in rows_by_context(codes).items():
        points = np.ascontiguousarray(features[rows], dtype=np.float64)
        count = min(int(k[code]) + 1, len(rows))
        for block in search_neighbors(points, queries=points, k=count, metric="euclidean"):
            sources.append(rows[block.rows][block.owners()])
            targets.append(rows[block.indices])
    links = np.concatenate(sources), np.concatenate(targets)
    near = sparse.csr_array((np.ones(len(links[0])), links), shape=(len(codes), len(codes)))
    return near.multiply(near.T)

"""Choosing, drawing and checking a nearest-neighbour classifier."""

from ctxnorm.knn.choice import NeighborChoice, choose_neighbors
from ctxnorm.knn.distance import CounterExample, DistanceCheck, check_distance
from ctxnorm.knn.drawing import find_voters, plot_regions

__all__ = [
    "CounterExample",
    "DistanceCheck",
    "NeighborChoice",
    "check_distance",
    "choose_neighbors",
    "find_voters",
    "plot_regions",
]

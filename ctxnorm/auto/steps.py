"""The steps of a pipeline on plain arrays, shared by validation and the final model."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import log_softmax, softmax
from sklearn.base import clone
from sklearn.dummy import DummyClassifier

from ctxnorm.auto.candidates import repeats_of_a_row
from ctxnorm.auto.learners import LEARNERS
from ctxnorm.auto.rows import Rows
from ctxnorm.classifiers.scores import scores_for_classes
from ctxnorm.strategies.adjusting.class_shares import (
    em_factors,
    fitted_pseudo_rows,
    matching_factors,
    membership,
    shrunk_shares,
)
from ctxnorm.strategies.adjusting.smoothing import smoothed
from ctxnorm.strategies.normalizing.forms import Form, Statistics, ZScore
from ctxnorm.strategies.normalizing.mixture import Mixture
from ctxnorm.strategies.normalizing.wild_cells import widest_range, without_strays
from ctxnorm.strategies.selector import ContextualSelector
from ctxnorm.strategies.weighter import ContextualWeighter

_FORMS: dict[str, type[Form]] = {
    "scale": ZScore,
    "normalize": ZScore,
    "mixture": Mixture,
}
# An SVM's time grows with the square of its rows.
_MOST_SVM_ROWS = 10_000
_MOST_SMOOTHING_NEIGHBORS = 10
# A known mix settles most doubts: sharp probabilities make matching nearly an assignment.
_MATCHING_SHARPNESS = 8.0
_LOWEST_LOG = -230.0
# In deviations, so that the square of a wild cell stays finite.
_FARTHEST = 1e12


class Preparation:
    """The steps before the classifier."""

    def __init__(self, before: str, rows: Rows) -> None:
        self.steps = before.split("+")
        self.by_context = self.steps[0] in ("normalize", "mixture")
        self.n_contexts = int(rows.contexts.max()) + 1
        self.form = _FORMS[self.steps[0]]()
        codes = self._codes(rows.contexts)
        self.known = self.form.fit(rows.X, codes, int(codes.max()) + 1, rows.classes).statistics
        self.widest = widest_range(rows.X, codes) if self.steps[0] == "normalize" else None
        self.weights: np.ndarray | float = 1.0
        if "weight" in self.steps:
            table = np.column_stack([codes, self.known.apply(rows.X, codes)])
            weights = ContextualWeighter(0).fit(table, rows.classes).weights_
            self.weights = weights / (weights.max() or 1)

    def estimate(self, X: np.ndarray, contexts: np.ndarray) -> Statistics:
        """The statistics of new contexts, from their rows."""
        if not self.by_context:
            return self.known
        if self.widest is not None:
            X = without_strays(X, contexts, self.widest)
        return self.form.estimate(X, contexts, int(contexts.max()) + 1).statistics

    def apply(self, X: np.ndarray, contexts: np.ndarray, statistics: Statistics) -> np.ndarray:
        features = statistics.apply(X, self._codes(contexts)).clip(-_FARTHEST, _FARTHEST)
        features *= self.weights
        if "expand" in self.steps:
            return np.hstack([features, np.eye(self.n_contexts)[contexts]])
        return np.column_stack([contexts, features]) if "select" in self.steps else features

    def _codes(self, contexts: np.ndarray) -> np.ndarray:
        return contexts if self.by_context else np.zeros_like(contexts)


def fit_learner(name: str, preparation: Preparation, rows: Rows) -> Any:
    features, classes = preparation.apply(rows.X, rows.contexts, preparation.known), rows.classes
    if name.startswith("svm") and len(classes) > _MOST_SVM_ROWS:
        chosen = _thinned(classes, _MOST_SVM_ROWS)
        features, classes = features[chosen], classes[chosen]
    model = DummyClassifier() if (classes == classes[0]).all() else clone(LEARNERS[name])
    if "select" in preparation.steps:
        model = ContextualSelector(model, context=0)
    return model.fit(features, classes)


def learner_scores(model: Any, features: np.ndarray, n_classes: int) -> np.ndarray:
    return scores_for_classes(model, features, np.arange(n_classes))


@dataclass(frozen=True)
class Correction:
    """The steps after the classifier."""

    steps: list[str]
    sharpness: float
    mix: np.ndarray
    neighbors: int
    #: The factor of each class in each training context.
    known: np.ndarray

    @classmethod
    def fit(cls, after: str, sharpness: float, rows: Rows, n_classes: int) -> "Correction":
        steps = after.split("+")
        counts = membership(rows.contexts) @ np.eye(n_classes)[rows.classes]
        # A class that a fold lacks has probability 0, whatever its factor.
        mix, known = np.maximum(counts.sum(axis=0) / counts.sum(), 1e-12), np.ones_like(counts)
        if "shares" in steps:
            pseudo_rows = max(fitted_pseudo_rows(counts[:, counts.any(axis=0)]), 1)
            known = shrunk_shares(counts, mix, pseudo_rows) / mix
        neighbors = 0
        if "smooth" in steps:
            neighbors = min(max(repeats_of_a_row(rows), 1), _MOST_SMOOTHING_NEIGHBORS)
        sharpness *= _MATCHING_SHARPNESS if "match" in steps else 1
        return cls(steps, sharpness, mix, neighbors, known)

    def probabilities(
        self, scores: np.ndarray, features: np.ndarray, contexts: np.ndarray | None
    ) -> np.ndarray:
        """Before any factors. Without `contexts`, rows are not smoothed."""
        logs = log_softmax(self.sharpness * scores, axis=1)
        logs = np.where(np.isinf(scores), -np.inf, np.maximum(logs, _LOWEST_LOG))
        if self.neighbors and contexts is not None:
            logs = smoothed(logs, features, contexts, self.neighbors)
        return np.asarray(softmax(logs, axis=1))

    def estimate(self, probabilities: np.ndarray, contexts: np.ndarray) -> np.ndarray:
        """The factor of each class in new contexts, from their rows."""
        if "match" in self.steps:
            return matching_factors(probabilities, contexts, self.mix)
        if "em" in self.steps:
            return em_factors(probabilities, contexts, self.mix, len(self.mix))
        return np.ones((contexts.max() + 1, len(self.mix)))


def _thinned(classes: np.ndarray, count: int) -> np.ndarray:
    """About `count` evenly spaced rows, in which every class keeps its share and a row."""
    order = np.argsort(classes, kind="stable")
    firsts = np.searchsorted(classes[order], np.unique(classes))
    return order[np.union1d(np.linspace(0, len(order) - 1, count).astype(np.intp), firsts)]

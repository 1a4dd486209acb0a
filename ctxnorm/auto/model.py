"""A chosen pipeline, fitted on all training rows."""

from typing import NamedTuple

import numpy as np

from ctxnorm.auto.candidates import Candidate
from ctxnorm.auto.rows import Rows
from ctxnorm.auto.steps import Correction, Preparation, fit_learner, learner_scores
from ctxnorm.strategies.adjusting.class_shares import corrected
from ctxnorm.strategies.normalizing.forms import Statistics


class Knowledge(NamedTuple):
    """What a pipeline knows of some contexts."""

    statistics: Statistics
    factors: np.ndarray


class Model:
    def __init__(self, candidate: Candidate, sharpness: float, rows: Rows, n_classes: int) -> None:
        self.candidate, self.n_classes = candidate, n_classes
        self.fewest_rows = candidate.fewest_rows(n_classes)
        self.preparation = Preparation(candidate.before, rows)
        self.learner = fit_learner(candidate.learner, self.preparation, rows)
        self.correction = Correction.fit(candidate.after, sharpness, rows, n_classes)
        self.known = Knowledge(self.preparation.known, self.correction.known)

    def recall(self, X: np.ndarray, contexts: np.ndarray, knowledge: Knowledge) -> np.ndarray:
        """Probabilities in contexts that were learned before. Rows do not affect each other."""
        features = self.preparation.apply(X, contexts, knowledge.statistics)
        scores = learner_scores(self.learner, features, self.n_classes)
        probabilities = self.correction.probabilities(scores, features, None)
        return corrected(probabilities, knowledge.factors[contexts])

    def learn(self, X: np.ndarray, contexts: np.ndarray) -> tuple[np.ndarray, Knowledge]:
        """Probabilities in new contexts, and what their rows told of them."""
        statistics = self.preparation.estimate(X, contexts)
        features = self.preparation.apply(X, contexts, statistics)
        scores = learner_scores(self.learner, features, self.n_classes)
        probabilities = self.correction.probabilities(scores, features, contexts)
        factors = self.correction.estimate(probabilities, contexts)
        return corrected(probabilities, factors[contexts]), Knowledge(statistics, factors)

"""Scoring the answers to all folds' test rows, by the measure that was asked for."""

from typing import NamedTuple

import numpy as np

from ctxnorm.auto.folds import RANDOM_SHARES, THINNED, WHOLE, Fold, compact
from ctxnorm.statistics.measures import MEASURES, Answers, Measure
from ctxnorm.statistics.scorers import jackknife_terms

_JACKKNIFE_BLOCKS = 10


class Performance(NamedTuple):
    """How a pipeline did on the test rows of all folds, laid end to end."""

    is_right: np.ndarray
    #: Each row's term of the measure, signed so that more is better.
    merits: np.ndarray
    sharpness: float = 1.0


class Judge:
    """Holds the test rows of all folds, laid end to end."""

    def __init__(self, folds: list[Fold], measure: Measure, n_classes: int) -> None:
        self.folds, self.n_classes = folds, n_classes
        self.truth = np.concatenate([fold.test.classes for fold in folds])
        self.groups = compact(np.concatenate([fold.test.groups for fold in folds]))
        self.context_rows = np.concatenate([fold.context_rows for fold in folds])
        copies = np.concatenate([fold.copies for fold in folds])
        self.whole, self.thinned, self.skewed = copies == WHOLE, copies == THINNED, copies > THINNED
        # Harm in one kind of context must not hide behind a gain in another.
        kinds = (self.whole, copies == RANDOM_SHARES, copies > RANDOM_SHARES)
        self.kinds = [rows for rows in kinds if rows.any()]
        self.measure = measure if np.ptp(self.truth) else MEASURES["accuracy"]

    def performance(self, probabilities: np.ndarray, sharpness: float = 1.0) -> Performance:
        merits = np.zeros(len(self.truth))
        for rows in filter(np.any, (self.whole, self.thinned, self.skewed)):
            merits[rows] = self.merits(probabilities[rows], rows)
        return Performance(probabilities.argmax(axis=1) == self.truth, merits, sharpness)

    def merits(self, probabilities: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Of the marked rows, to which the probabilities belong."""
        answers = Answers(probabilities.argmax(axis=1), probabilities)
        return self.measure.sign * self._terms(rows, answers)

    def _terms(self, rows: np.ndarray, answers: Answers) -> np.ndarray:
        """Their plain mean is the score, and their scatter is its error."""
        truth = self.truth[rows]
        if self.measure.needs and not np.ptp(truth):
            return np.zeros(len(truth))
        if self.measure.is_opaque:
            blocks = compact(self.groups[rows] % _JACKKNIFE_BLOCKS)
            return jackknife_terms(self.measure, truth, answers, blocks)
        terms = self.measure.terms(truth, answers)
        if not self.measure.is_balanced:
            return terms
        classes = compact(truth)
        sizes = np.bincount(classes)
        recalls = np.bincount(classes, terms) / sizes
        return recalls.mean() + (terms - recalls[classes]) * sizes.mean() / sizes[classes]

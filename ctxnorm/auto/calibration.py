"""Correcting a pipeline's answers in one context by a few of its rows that have labels."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.pipeline import Pipeline

from ctxnorm.auto import constants
from ctxnorm.auto.candidates import LOGGED, Candidate
from ctxnorm.auto.folds import LabelledRows
from ctxnorm.strategies.accumulator import UNLABELLED
from ctxnorm.strategies.adjusting.class_shifts import ClassShifts


class Calibrator:
    """Blends four answers: the pipeline's, and that times the nearest labelled rows' vote, each
    also with class shifts. Labelled rows that are held out in turn decide their weights.
    """

    def __init__(self, rows: LabelledRows, random: np.random.RandomState) -> None:
        self.steps = Pipeline(Candidate(LOGGED, "nn").transformers(None))
        points = np.asarray(self.steps.fit_transform(rows.X, rows.classes))
        self.shifts = ClassShifts(points, rows.contexts, rows.classes)
        tight = np.clip(_tightness(points, rows, random), constants.DOUBT, 1 - constants.DOUBT)
        self.prior = np.log([1 - tight, 1 - tight, tight, tight])

    def calibrated(self, X: np.ndarray, answers: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """X has no gaps. `answers` are the pipeline's probabilities for its rows."""
        points, merits = np.asarray(self.steps.transform(X)), self.prior.copy()
        known = np.flatnonzero(labels != UNLABELLED)
        distances = cdist(points, points[known], "sqeuclidean")
        # A class's only row is not held out, since nothing could then speak for that class.
        tested = known[np.bincount(labels[known])[labels[known]] > 1]
        tested = tested[np.argsort(labels[tested], kind="stable")]
        for held in filter(len, (tested[::2], tested[1::2])):
            rest = labels.copy()
            rest[held] = UNLABELLED
            experts = self._experts(points, answers, rest, _vote(answers, distances, rest[known]))
            hits = (experts[:, held].argmax(axis=2) == labels[held]).sum(axis=1)
            merits += constants.WORTH_OF_A_HIT * hits
        experts = self._experts(points, answers, labels, _vote(answers, distances, labels[known]))
        return np.tensordot(softmax(merits), experts, axes=1)

    def _experts(
        self, points: np.ndarray, answers: np.ndarray, labels: np.ndarray, voted: np.ndarray
    ) -> np.ndarray:
        codes = np.zeros(len(points), dtype=np.intp)

        def shifted(prior: np.ndarray) -> np.ndarray:
            placement = self.shifts.place(points, prior, codes, labels=labels)
            return self.shifts.refined(placement, points, prior, codes)

        return np.array([answers, shifted(_doubted(answers)), voted, shifted(voted)])


def _doubted(answers: np.ndarray) -> np.ndarray:
    return (1 - constants.DOUBT) * answers + constants.DOUBT / answers.shape[1]


def _vote(answers: np.ndarray, distances: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The classes that have labelled rows share their probability out again, by nearness."""
    answers, present = _doubted(answers), np.unique(labels[labels != UNLABELLED])
    nearest = np.column_stack([distances[:, labels == code].min(axis=1) for code in present])
    logs = -constants.NEARNESS_POWER * np.log(np.maximum(nearest, np.finfo(float).tiny))
    own = answers[:, present]
    answers[:, present] = own.sum(axis=1, keepdims=True) * softmax(logs + np.log(own) / 2, axis=1)
    return answers


def _tightness(points: np.ndarray, rows: LabelledRows, random: np.random.RandomState) -> float:
    """From 0 to 1: how surely, within a context, a row of its class is nearer than another."""
    shuffled = random.permutation(len(points))[: constants.MOST_VALIDATED_ROWS]
    points, contexts, classes = points[shuffled], rows.contexts[shuffled], rows.classes[shuffled]
    gaps = np.full((2, len(points)), np.nan)
    for is_other, order in enumerate((np.lexsort((classes, contexts)), np.lexsort((contexts,)))):
        a, b = order[:-1], order[1:]
        fits = (contexts[a] == contexts[b]) & ((classes[a] != classes[b]) == is_other)
        gaps[is_other, a[fits]] = np.linalg.norm(points[a[fits]] - points[b[fits]], axis=1)
    same, other = gaps[:, ~np.isnan(gaps).any(axis=0)]
    return float(np.sign(other - same).mean()) if len(same) else 0.5

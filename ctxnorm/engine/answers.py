"""Asking a fitted model for its predictions and its scores."""

from typing import Any

import numpy as np

from ctxnorm.classifiers.neighbors import NearestNeighborClassifier
from ctxnorm.engine.context_alone import ContextShares
from ctxnorm.statistics.measures import Answers
from ctxnorm.strategies.adjuster import ContextualAdjuster

# Their largest probability is their prediction, so one costly call serves for both.
_ARGMAX_MODELS = (NearestNeighborClassifier, ContextualAdjuster)


def ask(model: Any, X: Any, classes: np.ndarray | None, *, with_scores: bool) -> Answers:
    """`classes` are those of the whole table, or None for a numeric outcome."""
    if classes is None:
        predicted = np.asarray(model.predict(X), dtype=np.float64).ravel()
        if not np.isfinite(predicted).all():
            raise ValueError("It predicted NaN or infinity.")
        return Answers(predicted)
    scores = _scores(model, X, classes) if with_scores else None
    is_argmax = type(model) in _ARGMAX_MODELS or (type(model) is ContextShares and not model.tilt_)
    if scores is not None and is_argmax:
        return Answers(scores.argmax(axis=1).astype(np.int32), scores)
    return Answers(np.searchsorted(classes, np.ravel(model.predict(X))).astype(np.int32), scores)


def joined(parts: list[Answers]) -> Answers:
    """The answers of several splits, laid end to end."""
    predicted, scores = zip(*parts, strict=True)
    is_scored = all(each is not None for each in scores)
    return Answers(np.concatenate(predicted), np.concatenate(scores) if is_scored else None)


def _scores(model: Any, X: Any, classes: np.ndarray) -> np.ndarray | None:
    """A class that training lacked gets the probability 0, or the lowest decision value."""
    if hasattr(model, "predict_proba"):
        own, lowest = np.asarray(model.predict_proba(X)), 0.0
    elif hasattr(model, "decision_function"):
        own = np.asarray(model.decision_function(X))
        own = np.column_stack([-own, own]) if own.ndim == 1 else own
        lowest = own.min()
    else:
        return None
    if own.shape[1] != len(getattr(model, "classes_", ())):
        return None
    scores = np.full((len(own), len(classes)), lowest, dtype=np.float64)
    scores[:, np.searchsorted(classes, model.classes_)] = own
    return scores

"""Any scikit-learn scorer as a measure, by replaying stored answers to it."""

import re
import warnings
from dataclasses import replace
from functools import partial
from math import inf
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.utils import Tags

from ctxnorm.core.messages import listed
from ctxnorm.statistics.measures import CLASSIFY, MEASURES, PROBABILITIES, REGRESS, Answers, Measure


def check_scoring(scoring: Any) -> None:
    if not (scoring in [*MEASURES, *get_scorer_names()] or callable(scoring)):
        raise ValueError(
            f"scoring must be one of {listed(MEASURES, limit=20)}, or a scikit-learn scorer or "
            f"its name; got {scoring!r}."
        )


def choose_measure(scoring: Any, y: np.ndarray, classes: np.ndarray | None) -> Measure:
    """One of ours by name, or a scorer, which is tried at once on perfect answers."""
    if isinstance(scoring, str) and scoring in MEASURES:
        return MEASURES[scoring]
    terms = partial(_replayed, get_scorer(scoring), classes)
    measure = scorer_measure(_name(scoring), REGRESS if classes is None else CLASSIFY, terms)
    truth = y if classes is None else np.searchsorted(classes, y)
    try:
        try:
            terms(truth, Answers(truth))
        except AttributeError:
            if classes is None:
                raise
            terms(truth, Answers(truth, np.eye(len(classes))[truth]))
            return replace(measure, needs=PROBABILITIES)
    except Exception as error:
        raise ValueError(
            f"The scorer {measure.name!r} cannot score this target ({error}). It must be called "
            "as scorer(estimator, X, y), and read only predict or predict_proba: wrap a metric "
            "in sklearn.metrics.make_scorer."
        ) from error
    return measure


def scorer_measure(name: str, task: str, terms: Any = None) -> Measure:
    """More is better, by scikit-learn's rule. Without `terms`, it can only show stored scores."""
    return Measure(name, name, terms, task, bounds=(-inf, inf), is_opaque=True)


def jackknife_terms(
    measure: Measure, truth: np.ndarray, answers: Answers, blocks: np.ndarray
) -> np.ndarray:
    """Terms for an opaque measure, from how its score moves when each block is left out."""
    score, sizes = measure.score(truth, answers), np.bincount(blocks)
    if len(sizes) < 2:
        return np.full(len(truth), score)
    kept = (blocks != block for block in range(len(sizes)))
    without = np.array([measure.score(truth[rows], answers.take(rows)) for rows in kept])
    if not np.isfinite([score, *without]).all():
        raise ValueError(
            f"The scorer {measure.name!r} has no value on these test rows, or once a few are "
            "left out: choose another measure, or gather more rows of the rare class."
        )
    pulls = ((score - without) * (len(truth) - sizes) / sizes)[blocks]
    return np.asarray(score + pulls - pulls.mean())


class _Replay(BaseEstimator):
    """Gives its stored answers, whatever it is asked about."""

    def __init__(self, answers: Answers, classes: np.ndarray | None) -> None:
        self.answers, self.classes_ = answers, classes
        if answers.scores is not None:
            self.predict_proba = self._probabilities

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "regressor" if self.classes_ is None else "classifier"
        return tags

    def predict(self, X: Any) -> np.ndarray:
        predicted = self.answers.predicted
        return predicted if self.classes_ is None else self.classes_[predicted]

    def _probabilities(self, X: Any) -> np.ndarray:
        return np.asarray(self.answers.scores)

    # scikit-learn tells the kind of an answer by its method's name.
    _probabilities.__name__ = "predict_proba"


def _replayed(
    scorer: Any, classes: np.ndarray | None, truth: np.ndarray, answers: Answers
) -> np.ndarray:
    y = truth if classes is None else classes[truth]
    with warnings.catch_warnings():
        # Controls that never predict some class would have it warn hundreds of times.
        warnings.simplefilter("ignore")
        return np.full(len(y), float(scorer(_Replay(answers, classes), np.empty((len(y), 0)), y)))


def _name(scoring: Any) -> str:
    if isinstance(scoring, str):
        return scoring
    text = getattr(scoring, "__name__", None) or repr(scoring).removeprefix("make_scorer(")
    name = re.match(r"\w*", text)[0] or "score"  # type: ignore[index]
    name = f"neg_{name}" if "greater_is_better=False" in text else name
    # A stored result knows our measures by their names.
    return f"{name}_scorer" if name in MEASURES else name

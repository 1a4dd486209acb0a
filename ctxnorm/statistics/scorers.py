"""The measure that a user asks for: one of ours, or any scorer, to which answers are replayed."""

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

from ctxnorm.core.estimator_text import construct, split_call
from ctxnorm.core.messages import listed
from ctxnorm.core.target import class_named
from ctxnorm.statistics.measures import CLASSIFY, MEASURES, PROBABILITIES, REGRESS, Answers, Measure

# These judge how well one class is told from the rest, and so depend on which it is.
_OF_ONE_CLASS = (
    *("f1", "precision", "recall", "jaccard", "average_precision"),
    *("positive_likelihood_ratio", "neg_negative_likelihood_ratio"),
)


def check_scoring(scoring: Any) -> None:
    if isinstance(scoring, str) and split_call(scoring)[0] in _OF_ONE_CLASS:
        construct(_positive_label, scoring, "measure")
    elif not (scoring in [*MEASURES, *get_scorer_names()] or callable(scoring)):
        raise ValueError(
            f"scoring must be one of {listed(MEASURES, limit=20)}, or a scikit-learn scorer or "
            f"its name; got {scoring!r}."
        )


def choose_measure(scoring: Any, y: np.ndarray, classes: np.ndarray | None) -> Measure:
    """The measure of these classes, or of a numeric outcome where they are None."""
    if not isinstance(scoring, str) or (name := split_call(scoring)[0]) not in _OF_ONE_CLASS:
        return _measure(scoring, y, classes)
    if classes is None:
        raise ValueError(
            f"The measure {name!r} needs classes, but the target is taken as a measurement: give "
            "task='classify' (--task classify) to make classes of its values."
        )
    labels, given = classes.tolist(), construct(_positive_label, scoring, "measure")
    if given is not None:
        positive = labels.index(_class(given, classes))
    elif len(labels) <= 2:
        # Among numbers, scikit-learn's scorers take 1.
        takes_one = 1 in labels and name in ("f1", "precision", "recall", "jaccard")
        positive = labels.index(1) if takes_one else len(labels) - 1
    elif name in MEASURES:
        return MEASURES[name]
    else:
        mean = f", or take the mean of all with {name}_macro" if "_" not in name else ""
        raise ValueError(
            f"The measure {name!r} judges one class, and there are {len(labels)}: name it, as in "
            f'--scoring "{name}(pos_label={labels[-1]!r})"{mean}.'
        )
    binary = _measure(name, np.array([0, 1]), np.array([0, 1]))
    terms = partial(_against_the_rest, binary.terms, positive)
    return replace(binary, terms=terms, positive=labels[positive])


def _positive_label(pos_label: Any = None) -> Any:
    return pos_label


def _class(label: Any, classes: np.ndarray) -> Any:
    try:
        return class_named(str(label), classes)
    except ValueError:
        raise ValueError(f"pos_label must be one of {listed(classes)}; got {label!r}.") from None


def _against_the_rest(terms: Any, positive: int, truth: np.ndarray, answers: Answers) -> np.ndarray:
    """The terms of a measure of the classes 0 and 1, where 1 stands for `positive`."""
    scores = answers.scores
    if scores is not None:
        scores = np.column_stack([1 - scores[:, positive], scores[:, positive]])
    predicted = (answers.predicted == positive).astype(np.intp)
    return np.asarray(terms((truth == positive).astype(np.intp), Answers(predicted, scores)))


def _measure(scoring: Any, y: np.ndarray, classes: np.ndarray | None) -> Measure:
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

"""What a prediction is judged by.

A measure gives every prediction a term. The terms' mean is the score, and their scatter is the
score's sampling error: exactly for a mean such as accuracy, and to first order for the rest. So
one interval and one paired test serve all measures.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from math import inf, isnan
from typing import Any, NamedTuple

import numpy as np

CLASSIFY, REGRESS = TASKS = "classify", "regress"
RANKS, PROBABILITIES = "ranks", "probabilities"
_RANGES = 10


class Answers(NamedTuple):
    """What a model said of some rows."""

    #: Positions in the sorted classes, or numbers.
    predicted: np.ndarray
    #: A column for each class: probabilities where the model has them, else decision values.
    scores: Any = None

    def take(self, rows: np.ndarray) -> "Answers":
        return Answers(self.predicted[rows], None if self.scores is None else self.scores[rows])

    @classmethod
    def joined(cls, parts: Iterable["Answers"]) -> "Answers":
        """The answers of several sets of rows, laid end to end."""
        predicted, scores = zip(*parts, strict=True)
        is_scored = all(each is not None for each in scores)
        return cls(np.concatenate(predicted), np.concatenate(scores) if is_scored else None)


class Balanced(NamedTuple):
    """A mean in which every class counts the same."""

    value: float
    #: For each class that has rows, in the order of their codes: the mean of its terms.
    means: np.ndarray
    #: For each row. The mean of the terms with these weights is the value, and theirs is 1.
    weights: np.ndarray
    #: For each row: its weight times its term's distance from the mean of its class.
    residuals: np.ndarray


def balanced(terms: np.ndarray, classes: np.ndarray) -> Balanced:
    """The mean over classes of each one's mean term. For hits, that is balanced accuracy.

    >>> balanced(np.array([1, 1, 0, 0, 1]), classes=np.array([0, 0, 0, 0, 2])).value
    0.75
    """
    sizes = np.bincount(classes)
    means, present = np.bincount(classes, terms) / np.maximum(sizes, 1), sizes > 0
    weights = len(classes) / np.count_nonzero(present) / sizes[classes]
    residuals = weights * (terms - means[classes])
    return Balanced(float(means[present].mean()), means[present], weights, residuals)


@dataclass(frozen=True)
class Measure:
    name: str
    label: str
    #: From the truth and the answers to each prediction's term.
    terms: Callable[[np.ndarray, Answers], np.ndarray]
    task: str = CLASSIFY
    #: 1 where more is better, -1 where less is.
    sign: int = 1
    bounds: tuple[float, float] = (0.0, 1.0)
    #: RANKS or PROBABILITIES, where the predicted class is not enough.
    needs: str | None = None
    #: Whether it counts right answers. It is then shown in percent, and its gains in points.
    is_accuracy: bool = False
    #: Whether each class weighs the same. The terms leave that to whoever averages them.
    is_balanced: bool = False
    #: Whether all terms are equal, so that the error must come from leaving rows out.
    is_opaque: bool = False
    #: The class that it sets against all others, if it has one.
    positive: Any = None

    def score(self, truth: np.ndarray, answers: Answers) -> float:
        terms = self.terms(truth, answers)
        return balanced(terms, truth).value if self.is_balanced else float(np.mean(terms))

    @property
    def notes(self) -> list[str]:
        """What a reader must know beside its name."""
        if self.positive is None:
            return []
        return [
            f"The positive class is {self.positive!r}; "
            f'--scoring "{self.name}(pos_label=CLASS)" names another.'
        ]

    def shown(self, score: float) -> str:
        if isnan(score):
            return ""
        return f"{score:.1%}" if self.is_accuracy else self._number(score, "")

    def shown_gain(self, gain: float) -> str:
        """Without its unit, which `gain_unit` gives."""
        if isnan(gain):
            return ""
        return f"{100 * gain:+z.1f}" if self.is_accuracy else self._number(gain, "+")

    @property
    def gain_unit(self) -> str:
        return f"points of {self.label}" if self.is_accuracy else f"in {self.label}"

    def _number(self, value: float, sign: str) -> str:
        if self.bounds[1] == 1 or self.name == "log_loss" or not np.isfinite(value):
            return f"{value:{sign}z.3f}"
        return f"{value:{sign}z,.0f}" if 99.95 <= abs(value) < 1e9 else f"{value:{sign}z#.3g}"


def _hits(truth: np.ndarray, answers: Answers) -> np.ndarray:
    return np.asarray(answers.predicted == truth)


def _one_against_rest(
    binary: Callable[[np.ndarray, np.ndarray], np.ndarray], truth: np.ndarray, answers: Answers
) -> np.ndarray:
    """The mean over the tested classes; of two, the later in order is the positive one."""
    if len(present := np.unique(truth)) < 2:
        raise ValueError("A measure of ranking needs test rows of at least two classes.")
    positives = present[1:] if answers.scores.shape[1] == 2 else present
    return np.mean([binary(truth == at, answers.scores[:, at]) for at in positives], axis=0)


def _counts_by_score(is_positive: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each row's place among the distinct scores, and the positives and negatives at each."""
    place = np.unique(scores, return_inverse=True)[1]
    return place, np.bincount(place, is_positive), np.bincount(place, ~is_positive)


def _auc(is_positive: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """DeLong's placements: the share of the other class that each row is rightly ordered with."""
    place, positives, negatives = _counts_by_score(is_positive, scores)
    beaten = (negatives.cumsum() - negatives / 2) / negatives.sum()
    beaten_by = 1 - (positives.cumsum() - positives / 2) / positives.sum()
    area, share = np.sum(positives * beaten) / positives.sum(), is_positive.mean()
    return area + np.where(
        is_positive, (beaten[place] - area) / share, (beaten_by[place] - area) / (1 - share)
    )


def _average_precision(is_positive: np.ndarray, scores: np.ndarray) -> np.ndarray:
    place, positives, negatives = _counts_by_score(is_positive, scores)
    found, called = (counts[::-1].cumsum()[::-1] for counts in (positives, positives + negatives))
    precision = found / called
    mean = np.sum(positives * precision) / positives.sum()
    # A row also changes the precision at every positive that scores no higher.
    reach, lost = (positives / called).cumsum(), (positives * precision / called).cumsum()
    pull = is_positive * (precision - mean + reach)[place] - lost[place]
    return mean + pull / is_positive.mean()


def _f1_macro(truth: np.ndarray, answers: Answers) -> np.ndarray:
    both, hits = np.concatenate([truth, answers.predicted]), _hits(truth, answers)
    counts = np.bincount(both)
    divisor = np.maximum(counts, 1)
    f1 = 2 * np.bincount(truth, hits, len(counts)) / divisor
    pull = 2 * hits / divisor[truth] - (f1 / divisor)[both].reshape(2, -1).sum(axis=0)
    return np.asarray((f1.sum() + len(truth) * pull) / np.count_nonzero(counts))


def _log_loss(truth: np.ndarray, answers: Answers) -> np.ndarray:
    # The floor is scikit-learn's.
    return -np.log(np.maximum(answers.scores[np.arange(len(truth)), truth], np.finfo(float).eps))


def confidence_ranges(probabilities: np.ndarray) -> np.ndarray:
    """Into which of ten equal ranges each row's largest probability falls."""
    return np.minimum(probabilities.max(axis=1) * _RANGES, _RANGES - 1).astype(np.intp)


def _calibration_error(truth: np.ndarray, answers: Answers) -> np.ndarray:
    """The mean distance between confidence and accuracy, over the ranges of confidence."""
    ranges = confidence_ranges(answers.scores)
    excess = answers.scores.max(axis=1) - (answers.scores.argmax(axis=1) == truth)
    return np.where(np.bincount(ranges, excess)[ranges] < 0, -excess, excess)


def _absolute_errors(truth: np.ndarray, answers: Answers) -> np.ndarray:
    return np.abs(answers.predicted - truth)


def _rmse(truth: np.ndarray, answers: Answers) -> np.ndarray:
    squares = (answers.predicted - truth) ** 2
    root = np.sqrt(squares.mean())
    return np.asarray((root + squares / root) / 2 if root else squares)


def _r2(truth: np.ndarray, answers: Answers) -> np.ndarray:
    if not np.ptp(truth):
        raise ValueError("R² needs test rows whose outcomes differ.")
    squares, spread = (answers.predicted - truth) ** 2, (truth - truth.mean()) ** 2
    unexplained = squares.mean() / spread.mean()
    return np.asarray(1 - unexplained + (unexplained * spread - squares) / spread.mean())


_LOSS: dict[str, Any] = {"sign": -1, "bounds": (0.0, inf)}
MEASURES = {
    measure.name: measure
    for measure in (
        Measure("accuracy", "accuracy", _hits, is_accuracy=True),
        Measure(
            "balanced_accuracy", "balanced accuracy", _hits, is_accuracy=True, is_balanced=True
        ),
        Measure("roc_auc", "ROC AUC", partial(_one_against_rest, _auc), needs=RANKS),
        Measure(
            "average_precision",
            "average precision",
            partial(_one_against_rest, _average_precision),
            needs=RANKS,
        ),
        Measure("f1_macro", "macro F1", _f1_macro),
        Measure("log_loss", "log loss", _log_loss, needs=PROBABILITIES, **_LOSS),
        Measure(
            "calibration_error",
            "calibration error",
            _calibration_error,
            sign=-1,
            needs=PROBABILITIES,
        ),
        Measure("r2", "R²", _r2, REGRESS, bounds=(-inf, 1.0)),
        Measure("mae", "mean absolute error", _absolute_errors, REGRESS, **_LOSS),
        Measure("rmse", "root mean squared error", _rmse, REGRESS, **_LOSS),
    )
}

"""Scoring the candidates' answers, and preferring the simpler where the difference is noise."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from ctxnorm.auto.candidates import Entrant
from ctxnorm.auto.constants import (
    DISSENT,
    FEWEST_ROWS,
    FIRST_STEP,
    FURTHER_STEP,
    LEVEL_TO_LEAVE_STEADY,
    TOLERATED_HARM,
)
from ctxnorm.auto.folds import RANDOM_SHARES, THINNED, WHOLE, Fold, compact
from ctxnorm.statistics.measures import MEASURES, Answers, Measure, balanced
from ctxnorm.statistics.paired_tests import error_by_group
from ctxnorm.statistics.scorers import jackknife_terms

_JACKKNIFE_BLOCKS = 10
COLUMNS = [
    "pipeline",
    "context_steps",
    "accuracy",
    "skewed",
    "gain",
    "error",
    "chosen",
    "score",
    "thinned",
]


class Performance(NamedTuple):
    """How a pipeline did on the test rows of all folds, laid end to end."""

    is_right: np.ndarray
    #: Each row's term of the measure, signed so that more is better.
    merits: np.ndarray
    sharpness: float = 1.0
    probabilities: Any = None


class HeldOut(NamedTuple):
    """What the chosen pipeline answered for rows that it was not fitted on."""

    #: With columns as `classes_`.
    probabilities: np.ndarray
    truth: np.ndarray
    #: Each row's unit of independence: its context if contexts were held out, or else its group.
    groups: np.ndarray
    #: One code for each copy of each context: the whole one, the thinned one and the skewed ones.
    sets: np.ndarray
    is_whole: np.ndarray


class Judge:
    """Holds the test rows of all folds, laid end to end."""

    def __init__(self, folds: list[Fold], measure: Measure, n_classes: int) -> None:
        self.folds, self.n_classes = folds, n_classes
        self.truth = np.concatenate([fold.test.classes for fold in folds])
        self.groups = compact(np.concatenate([fold.test.groups for fold in folds]))
        self.context_rows = np.concatenate([fold.context_rows for fold in folds])
        copies = np.concatenate([fold.copies for fold in folds])
        self.sets = compact(
            np.concatenate([len(folds) * fold.test.contexts + at for at, fold in enumerate(folds)])
        )
        self.whole, self.thinned, self.skewed = copies == WHOLE, copies == THINNED, copies > THINNED
        # Harm in one kind of context must not hide behind a gain in another.
        kinds = (self.whole, copies == RANDOM_SHARES, copies > RANDOM_SHARES)
        self.kinds = [rows for rows in kinds if rows.any()]
        self.measure = measure if np.ptp(self.truth) else MEASURES["accuracy"]

    def performance(self, probabilities: np.ndarray, sharpness: float = 1.0) -> Performance:
        merits = np.zeros(len(self.truth))
        for rows in filter(np.any, (self.whole, self.thinned, self.skewed)):
            merits[rows] = self.merits(probabilities[rows], rows)
        return Performance(
            probabilities.argmax(axis=1) == self.truth, merits, sharpness, probabilities
        )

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
        mean = balanced(terms, truth)
        return mean.value + mean.residuals


class Leaderboard:
    """`chosen` is the candidate to use, and `blind` the one to use without a context.

    The first candidate is the simplest. Gains are measured from `bar`, the best context-blind
    candidate, which is as flattered by selection as its rivals are.
    """

    def __init__(self, results: dict[Entrant, Performance], judge: Judge) -> None:
        self.results, self.judge = dict(results), judge
        self.settings = list(filter(np.any, (judge.whole, judge.skewed)))

        # Removing classes changes no context-blind answer, so it would only add noise here.
        blind, whole = [each for each in results if not each.context_steps], self.settings[:1]
        self.bar = max(blind, key=lambda each: self._merits(each)[0])
        gain, error = self._gain(self.bar, blind[0], whole)
        step = FURTHER_STEP
        if judge.folds[0].train.times is not None:
            step = -stdtrit(max(judge.groups.max(), 1), LEVEL_TO_LEAVE_STEADY)
        self.blind = self.bar if gain > step * error else blind[0]

        fallback = results[self.blind]
        for candidate, own in results.items():
            # A skewed context may have many rows, so a copy's few must not excuse a pipeline.
            needed = candidate.fewest_rows(judge.n_classes)
            too_few = judge.context_rows < np.where(judge.whole, needed, min(needed, FEWEST_ROWS))
            self.results[candidate] = own._replace(
                is_right=np.where(too_few, fallback.is_right, own.is_right),
                merits=np.where(too_few, fallback.merits, own.merits),
            )
        self.chosen = self._choose()

    def held_out(self) -> HeldOut:
        judge, answers = self.judge, self.results[self.chosen].probabilities
        return HeldOut(answers, judge.truth, judge.groups, judge.sets, judge.whole)

    def table(self) -> pd.DataFrame:
        judge = self.judge
        rows = [
            (
                str(candidate),
                candidate.context_steps,
                _mean(own.is_right[judge.whole]),
                _mean(own.is_right[judge.skewed]),
                *self._gain(candidate, self.bar, self.settings),
                candidate == self.chosen,
                judge.measure.sign * _mean(own.merits[judge.whole]),
                _mean(own.is_right[judge.thinned]),
            )
            for candidate, own in self.results.items()
        ]
        table = pd.DataFrame(rows, columns=COLUMNS)
        return table.sort_values("gain", ascending=False, kind="stable")

    def _choose(self) -> Entrant:
        leader, harmless = self.bar, list(filter(self._is_harmless, self.results))
        for count in sorted({each.context_steps for each in harmless} - {0}):
            rivals = [each for each in harmless if each.context_steps == count]
            best = max(rivals, key=lambda each: self._merits(each).sum())
            if self._beats(best, leader, FURTHER_STEP) and self._beats(
                best, self.blind, FIRST_STEP
            ):
                leader = best
        return leader if leader.context_steps else self.blind

    def _is_harmless(self, candidate: Entrant) -> bool:
        whole, *skewed = (self._gain(candidate, self.bar, [rows]) for rows in self.judge.kinds)
        return whole[0] >= 0 and all(gain >= -TOLERATED_HARM * error for gain, error in skewed)

    def _beats(self, candidate: Entrant, other: Entrant, errors: float) -> bool:
        gain, error = self._gain(candidate, other, self.settings)
        return gain > errors * error

    def _merits(self, candidate: Entrant) -> np.ndarray:
        return np.array([self.results[candidate].merits[rows].mean() for rows in self.settings])

    def _gain(
        self, candidate: Entrant, over: Entrant, settings: list[np.ndarray]
    ) -> tuple[float, float]:
        """The mean gain over the settings, and the larger of its errors by group and by row."""
        weights = np.mean([rows / rows.sum() for rows in settings], axis=0)
        differences = self.results[candidate].merits - self.results[over].merits
        gain = float(weights @ differences)
        by_row = weights * (differences - gain)
        count = self.judge.groups.max() + 1
        variance = error_by_group(by_row, self.judge.groups) ** 2 + DISSENT**2 / (
            max(count * (count - 1), 1)
        )
        return gain, float(np.sqrt(max(variance, by_row @ by_row)))


def _mean(values: np.ndarray) -> float:
    return float(values.mean()) if len(values) else np.nan

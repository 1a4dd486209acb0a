"""Ranking the candidates, and preferring the simpler where the difference is noise."""

import numpy as np
import pandas as pd

from ctxnorm.auto.candidates import Entrant
from ctxnorm.auto.constants import DISSENT, FEWEST_ROWS, FIRST_STEP, FURTHER_STEP
from ctxnorm.auto.folds import Fold, compact
from ctxnorm.auto.validation import Performance
from ctxnorm.statistics.standard_errors import error_by_group

COLUMNS = ["pipeline", "context_steps", "accuracy", "skewed", "gain", "error", "chosen"]


class Leaderboard:
    """`chosen` is the candidate to use, and `blind` the one to use without a context.

    The first candidate is the simplest. Gains are measured from `bar`, the most accurate
    context-blind candidate, which is as flattered by selection as its rivals are.
    """

    def __init__(
        self, results: dict[Entrant, Performance], folds: list[Fold], n_classes: int
    ) -> None:
        self.results = results
        self.groups = compact(np.concatenate([fold.test.groups for fold in folds]))
        is_skewed = np.concatenate([fold.copies for fold in folds]) > 0
        self.settings = [rows for rows in (~is_skewed, is_skewed) if rows.any()]
        self.is_right = {each: own.is_right.astype(np.float64) for each, own in results.items()}

        # Removing classes changes no context-blind answer, so it would only add noise here.
        blind, whole = [each for each in results if not each.context_steps], self.settings[:1]
        self.bar = max(blind, key=lambda each: self._accuracies(each)[0])
        gain, error = self._gain(self.bar, blind[0], whole)
        self.blind = self.bar if gain > FURTHER_STEP * error else blind[0]

        context_rows = np.concatenate([fold.context_rows for fold in folds])
        for candidate, is_right in self.is_right.items():
            # A skewed context may have many rows, so a copy's few must not excuse a pipeline.
            needed = candidate.fewest_rows(n_classes)
            too_few = context_rows < np.where(is_skewed, min(needed, FEWEST_ROWS), needed)
            is_right[too_few] = self.is_right[self.blind][too_few]
        self.chosen = self._choose()

    def table(self) -> pd.DataFrame:
        rows = [
            (
                str(candidate),
                candidate.context_steps,
                *(*self._accuracies(candidate), np.nan)[:2],
                *self._gain(candidate, self.bar, self.settings),
                candidate == self.chosen,
            )
            for candidate in self.results
        ]
        table = pd.DataFrame(rows, columns=COLUMNS)
        return table.sort_values("gain", ascending=False, kind="stable")

    def _choose(self) -> Entrant:
        floor, leader = self._accuracies(self.bar), self.bar
        harmless = [each for each in self.results if (self._accuracies(each) >= floor).all()]
        for count in sorted({each.context_steps for each in harmless} - {0}):
            rivals = [each for each in harmless if each.context_steps == count]
            best = max(rivals, key=lambda each: self._accuracies(each).sum())
            if self._beats(best, leader, FURTHER_STEP) and self._beats(
                best, self.blind, FIRST_STEP
            ):
                leader = best
        return leader if leader.context_steps else self.blind

    def _beats(self, candidate: Entrant, other: Entrant, errors: float) -> bool:
        gain, error = self._gain(candidate, other, self.settings)
        return gain > errors * error

    def _accuracies(self, candidate: Entrant) -> np.ndarray:
        return np.array([self.is_right[candidate][rows].mean() for rows in self.settings])

    def _gain(
        self, candidate: Entrant, over: Entrant, settings: list[np.ndarray]
    ) -> tuple[float, float]:
        """The mean gain over the settings, and the larger of its errors by group and by row."""
        weights = np.mean([rows / rows.sum() for rows in settings], axis=0)
        differences = self.is_right[candidate] - self.is_right[over]
        gain = float(weights @ differences)
        by_row = weights * (differences - gain)
        count = self.groups.max() + 1
        variance = error_by_group(by_row, self.groups) ** 2 + DISSENT**2 / (count * (count - 1))
        return gain, float(np.sqrt(max(variance, by_row @ by_row)))

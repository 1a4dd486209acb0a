"""From the answers on the test rows to scores, and to paired tests between them."""

from collections.abc import Mapping

import numpy as np

from ctxnorm.core.roles import Problem
from ctxnorm.engine.options import Options
from ctxnorm.engine.plan import Key
from ctxnorm.statistics.measures import Answers, Measure
from ctxnorm.statistics.paired_tests import ALPHA, Estimate, PairedDesign
from ctxnorm.statistics.scorers import jackknife_terms
from ctxnorm.statistics.splitters import Split


def paired_design(
    problem: Problem, splits: list[Split], measure: Measure, options: Options
) -> tuple[PairedDesign, np.ndarray]:
    """How the splits' test rows may be tested, and their true answers."""
    tested = np.concatenate([split.test for split in splits])
    design = PairedDesign(
        # The copies of a row count as that row, predicted several times.
        rows=tested if problem.dependence is None else problem.dependence.originals[tested],
        splits=np.repeat(np.arange(len(splits)), [len(split.test) for split in splits]),
        classes=problem.strata[tested],
        groups=None if problem.groups is None else problem.groups.codes[tested],
        test_to_train=len(tested) / sum(len(split.train) for split in splits),
        measure=measure,
        seed=options.seed,
    )
    return design, (problem.y if problem.classes is None else problem.strata)[tested]


class Scoreboard:
    """Every row's answers, one for each seed, and what the tested measure makes of them."""

    def __init__(
        self, answers: Mapping[Key, list[Answers]], truth: np.ndarray, design: PairedDesign
    ) -> None:
        self.truth, self.design, self.measure = truth, design, design.measure
        self.answers: dict[Key, list[Answers]] = {}
        self.terms: dict[Key, np.ndarray] = {}
        for key, own in answers.items():
            self.add(key, own)

    def add(self, key: Key, answers: list[Answers]) -> None:
        self.terms[key], self.answers[key] = np.array(list(map(self._terms, answers))), answers

    def score(self, key: Key) -> float:
        return self.design.score(self.terms[key].mean(axis=0))

    def gains(self, key: Key, over: Key) -> np.ndarray:
        """For each seed and prediction. Above 0 is better, whichever way the measure runs."""
        ours, theirs = self.terms[key], self.terms[over]
        gains = self.measure.sign * np.subtract(ours, theirs, dtype=np.float64)
        # Two pipelines that differ only in their rounding must not seem to differ consistently.
        is_rounding = np.abs(gains).max() <= 1e-9 * np.abs(ours).max()
        return np.zeros_like(gains) if is_rounding else gains

    def compare(
        self, key: Key, over: Key, test: str | None = None, alpha: float = ALPHA
    ) -> Estimate:
        design, gains = self.design, self.gains(key, over)
        floor = design.least_error(self.terms[key].mean(axis=0))
        return design.compare_seeds(gains, test or design.deciding, alpha, floor)

    def _terms(self, answers: Answers) -> np.ndarray:
        if self.measure.is_opaque:
            return jackknife_terms(self.measure, self.truth, answers, self.design.units)
        return self.measure.terms(self.truth, answers)

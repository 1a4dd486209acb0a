"""What a reader must know to take the table at its worth."""

from typing import Any

import numpy as np
import pandas as pd

from ctxnorm.evaluation.running.grid import Grid
from ctxnorm.evaluation.setup.roles import Problem
from ctxnorm.evaluation.setup.splits import Split
from ctxnorm.statistics.paired_tests import ALPHA, BY_GROUP, BY_ROW, CORRECTED_T, MCNEMAR, PAIRED_T
from ctxnorm.strategies.normalizer import ContextualNormalizer
from ctxnorm.strategies.selector import ContextualSelector

TEST_NAMES = {
    MCNEMAR: "exact McNemar test",
    BY_GROUP: "permutation test by group",
    BY_ROW: "permutation test by row",
    CORRECTED_T: "Nadeau-Bengio corrected t-test",
    PAIRED_T: "plain paired t-test",
}
USES_TEST_ROWS = "uses the unlabelled test rows of new contexts"
USES_ALL_TEST_ROWS = "uses the unlabelled test rows of every context"
_ENOUGH_SPLITS = 10


class Caveats:
    """Which strategies cannot act on these splits, and which look at unlabelled test rows."""

    def __init__(self, problem: Problem, grid: Grid, splits: list[Split]) -> None:
        self.grid = grid
        roles = problem.roles
        is_new = _is_new(problem.contexts.codes, splits)
        adjuster = grid.estimators["adjust"]
        always_estimates = adjuster.method in ("em", "match") or adjuster.smoothing
        is_idle = {
            "expand": not roles.continuous
            and all(_is_new(pd.factorize(problem.frame[n])[0], splits).all() for n in roles.expand),
            "select": is_new.all(),
            "adjust": is_new.all() and adjuster.unseen == "global" and not adjuster.smoothing,
        }
        self.idle = [name for name in grid.strategies if is_idle.get(name)]
        #: The note of each step that looks at unlabelled test rows.
        self.transductive = {
            name: USES_TEST_ROWS
            for name in [*grid.strategies, "control:normalize"]
            if is_new.any() and _estimates_new_contexts(grid.estimators[name])
        }
        if "adjust" in grid.strategies and "adjust" not in self.idle and always_estimates:
            self.transductive["adjust"] = USES_ALL_TEST_ROWS

    def idle_variants(self) -> set[str]:
        return {name for name, path in self.grid.variants.items() if set(path) & set(self.idle)}

    def variant_notes(self) -> dict[str, str]:
        notes = {}
        for variant, path in self.grid.variants.items():
            parts = [
                f"{name} cannot act: no test context is in training"
                for name in path
                if name in self.idle
            ]
            parts += {self.transductive[name]: None for name in path if name in self.transductive}
            notes[variant] = "; ".join(parts)
        return notes

    def sentences(self) -> list[str]:
        sentences = []
        notes = {name: self.transductive.get(name) for name in self.grid.strategies}
        if notes.get("adjust") == USES_ALL_TEST_ROWS:
            sentences.append("Variants with adjust use the unlabelled test rows of every context.")
        if "adjust" in notes and self.grid.estimators["adjust"].method == "match":
            sentences.append("They assume that every context holds the training mix of classes.")
        if estimating := [name for name, note in notes.items() if note == USES_TEST_ROWS]:
            sentences.append(
                f"Variants with {' or '.join(estimating)} use the unlabelled test rows of "
                "each context that is not in training, to estimate that context's statistics."
            )
        if any(len(self.grid.seeds(name)) > 1 for name in self.grid.classifiers):
            sentences.append(
                "For a classifier with several seeds, p is never below that of a paired t-test "
                "over the seeds."
            )
        return sentences


def basis_of_verdict(tests: tuple[str, ...], verdict_test: str, n_groups: int | None) -> str:
    if verdict_test == tests[0]:
        return f"The verdict rests on the {TEST_NAMES[verdict_test]}, with Holm's correction."
    return (
        f"{n_groups} test groups are too few for the {TEST_NAMES[tests[0]]} ever to reach 0.05 "
        f"after Holm's correction. The verdict rests on the {TEST_NAMES[verdict_test]}, and "
        "holds for these groups only."
    )


def advice_on_power(tests: pd.DataFrame, n_splits: int) -> list[str]:
    own = tests[tests["test"] == CORRECTED_T]
    if n_splits < _ENOUGH_SPLITS and ((own["p_value"] <= ALPHA) & (own["p_holm"] > ALPHA)).any():
        return [f"With {n_splits} splits the test is weak; repeats (--repeats 5) strengthen it."]
    return []


def _estimates_new_contexts(estimator: Any) -> bool:
    if isinstance(estimator, ContextualNormalizer):
        return estimator.unseen == "estimate" and estimator.regressor is None
    if isinstance(estimator, ContextualSelector) or getattr(estimator, "needs_labels", False):
        return False
    return bool(estimator.unseen == "estimate")


def _is_new(codes: np.ndarray, splits: list[Split]) -> np.ndarray:
    """For every test prediction, whether its training rows lack its code."""
    return np.concatenate([~np.isin(codes[split.test], codes[split.train]) for split in splits])

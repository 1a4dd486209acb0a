"""What a reader must know to take the table at its worth."""

from collections import defaultdict

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from ctxnorm.evaluation.judging.controls import NONE
from ctxnorm.evaluation.running.engine import Outcome
from ctxnorm.evaluation.running.grid import Grid
from ctxnorm.evaluation.setup.roles import Problem
from ctxnorm.evaluation.setup.splits import Split
from ctxnorm.statistics.paired_tests import ALPHA, BY_GROUP, BY_ROW, CORRECTED_T, MCNEMAR, PAIRED_T
from ctxnorm.strategies.disclosure import ASSUMES_MIX, USES_ALL_ROWS, USES_NEW_ROWS
from ctxnorm.strategies.expander import ContextualExpander

TEST_NAMES = {
    MCNEMAR: "exact McNemar test",
    BY_GROUP: "permutation test by group",
    BY_ROW: "permutation test by row",
    CORRECTED_T: "Nadeau-Bengio corrected t-test",
    PAIRED_T: "plain paired t-test",
}
_STATEMENTS = (USES_NEW_ROWS, USES_ALL_ROWS, ASSUMES_MIX)
_ENOUGH_SPLITS = 10


class Caveats:
    """Which strategies cannot act on these splits, and which look at unlabelled test rows."""

    def __init__(
        self, problem: Problem, grid: Grid, splits: list[Split], outcomes: list[Outcome]
    ) -> None:
        self.grid = grid
        self.idle = [
            name
            for name in grid.strategies
            if (strategy := grid.estimators[name]).needs_known_contexts
            and all(_is_new(codes, splits).all() for codes in _contexts_of(strategy, problem))
        ]
        self.statements: dict[tuple[str, str], set[str]] = defaultdict(set)
        for outcome in outcomes:
            for classifier, own in outcome.statements.items():
                self.statements[classifier, outcome.variant] |= own

    def idle_variants(self) -> set[str]:
        return {name for name, path in self.grid.variants.items() if set(path) & set(self.idle)}

    def note(self, classifier: str, variant: str) -> str:
        idle = [name for name in self.grid.variants[variant] if name in self.idle]
        parts = [f"{name} cannot act: no test context is in training" for name in idle]
        said = self.statements[classifier, variant]
        return "; ".join(parts + [each for each in _STATEMENTS if each in said])

    def sentences(self) -> list[str]:
        sentences = []
        for statement in _STATEMENTS:
            classifiers = [
                name for name in self.grid.classifiers if statement in self.statements[name, NONE]
            ]
            others = [name for name in self.grid.classifiers if name not in classifiers]
            steps = [
                name
                for name in self.grid.strategies
                if any(statement in self.statements[classifier, name] for classifier in others)
            ]
            if names := " or ".join([*steps, *classifiers]):
                verb, rest = statement.split(" ", 1)
                sentences.append(f"Variants with {names} {verb.removesuffix('s')} {rest}.")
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


def _contexts_of(strategy: BaseEstimator, problem: Problem) -> list[np.ndarray]:
    if isinstance(strategy, ContextualExpander):
        return [pd.factorize(problem.frame[name])[0] for name in problem.roles.expand]
    return [problem.contexts.codes]


def _is_new(codes: np.ndarray, splits: list[Split]) -> np.ndarray:
    """For every test prediction, whether its training rows lack its code."""
    return np.concatenate([~np.isin(codes[split.test], codes[split.train]) for split in splits])

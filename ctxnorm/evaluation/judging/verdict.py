"""Whether context helped, in words."""

from typing import Any

import pandas as pd

from ctxnorm.evaluation.judging.controls import GLOBAL, NONE
from ctxnorm.evaluation.judging.summary import judged_variants
from ctxnorm.statistics.paired_tests import ALPHA

HELPED = "helped"
HURT = "hurt"
SCALING_HELPED = "scaling helped"
NO_EVIDENCE = "no evidence"
CANNOT_ACT = "cannot act"

_NOUNS = {
    "normalize": "normalization",
    "weight": "weighting",
    "expand": "expansion",
    "select": "selection",
    "adjust": "adjustment",
}


def judge(
    table: pd.DataFrame,
    tests: pd.DataFrame,
    *,
    strategies: list[str],
    idle: list[str],
    test: str,
    scoring: str,
) -> pd.DataFrame:
    """A verdict and its reason for each strategy alone, and for all that can act together."""
    acting = [name for name in strategies if name not in idle]
    rows = []
    for classifier, own_rows in table.groupby("classifier", sort=False):
        scores = own_rows.set_index("variant")[scoring]
        own_tests = tests[(tests["classifier"] == classifier) & (tests["test"] == test)]
        comparisons = own_tests.set_index(["variant", "against"]).sort_index()
        for variant in dict.fromkeys([*strategies, *judged_variants(acting)]):
            if variant in idle:
                verdict = CANNOT_ACT, f"{_noun(variant)} cannot act: no test context is in training"
            else:
                verdict = _verdict(variant, scores, comparisons)
            rows.append((classifier, variant, *verdict))
    return pd.DataFrame(rows, columns=["classifier", "variant", "verdict", "reason"])


def _verdict(variant: str, scores: pd.Series, comparisons: pd.DataFrame) -> tuple[str, str]:
    def direction(name: str, against: str) -> int:
        comparison: Any = comparisons.loc[name, against]
        if not comparison["p_holm"] <= ALPHA:
            return 0
        return 1 if comparison["difference"] > 0 else -1

    def versus(against: str) -> str:
        p_holm = comparisons.loc[(variant, against), "p_holm"]
        return f"{scores[against]:.1%} for {against} (Holm p = {p_holm:.2g})"

    noun = _noun(variant)
    figures = f"{scores[variant]:.1%} against {versus(NONE)} and {versus(GLOBAL)}"
    if direction(variant, NONE) > 0 and direction(variant, GLOBAL) > 0:
        return HELPED, f"{noun} helps: {figures}"
    if direction(variant, GLOBAL if scores[GLOBAL] > scores[NONE] else NONE) < 0:
        if scores[variant] >= scores[NONE]:
            return HURT, f"{noun} falls short of one z-score for all rows: {figures}"
        return HURT, f"{noun} hurts: {figures}"
    if direction(variant, NONE) > 0 and direction(GLOBAL, NONE) > 0:
        return SCALING_HELPED, f"{noun} gains, but so does one z-score for all rows: {figures}"
    return NO_EVIDENCE, f"{noun} gives {figures}"


def _noun(variant: str) -> str:
    return "the combination" if "+" in variant else _NOUNS.get(variant, variant)

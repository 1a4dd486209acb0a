"""Whether the context helped each variant."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ctxnorm.engine.controls import AUTO, CONTEXT_ALONE, GLOBAL, MAJORITY, NONE
from ctxnorm.engine.plan import Key
from ctxnorm.engine.scoring import Scoreboard
from ctxnorm.jobs.ablate.grid import Grid
from ctxnorm.jobs.ablate.summary import TEST_COLUMNS, name_of
from ctxnorm.statistics.measures import Measure
from ctxnorm.statistics.paired_tests import ALPHA, Estimate, holm

HELPED = "helped"
HURT = "hurt"
CONTEXT_SUFFICES = "context alone"
SCALING_HELPED = "scaling helped"
NO_EVIDENCE = "no evidence"
CANNOT_ACT = "cannot act"

_NOUNS = {
    "harmonize": "harmonization",
    "normalize": "normalization",
    "align": "alignment",
    "weight": "weighting",
    "expand": "expansion",
    "select": "selection",
    "adjust": "adjustment",
    NONE: "the classifier's own use of the context",
}


class Case(NamedTuple):
    """A judged variant, and its gain over each row that it must beat."""

    key: Key
    twin: Key
    #: Its twin first.
    gains: dict[Key, Estimate]
    #: The largest p among those gains, which holds for the claim that it beats them all.
    p_helped: float

    def row(self, variant: str) -> Key:
        return next(over for over in self.gains if over[1] == variant)


def p_of_gain(estimate: Estimate, sign: int = 1) -> float:
    return estimate.p_value if sign * estimate.value > 0 else 1.0


def must_beat_guesses(measure: Measure) -> bool:
    """Whether rows that use no feature are rivals. Shares of classes are calibrated by nature."""
    return measure.name != "calibration_error"


def make_case(scores: Scoreboard, key: Key, twin: str) -> Case:
    # Auto has no controls of its own, and must beat those of every classifier.
    rows = [over for over in scores.terms if over != key and key[0] in (over[0], AUTO)]
    starts = [over for over in rows if over[1] in (NONE, GLOBAL) and key[1] != NONE]
    gains = {over: scores.compare(key, over) for over in [(key[0], twin), *starts]}
    p_values = [p_of_gain(gains[key[0], twin])]
    if must_beat_guesses(scores.measure):
        for name, p_of in ((MAJORITY, p_of_gain), (CONTEXT_ALONE, _p_over_context)):
            floor = next(over for over in rows if over[1] == name)
            gains[floor] = scores.compare(key, floor)
            p_values.append(p_of(gains[floor]))
    # These only confirm the gain over the twin, so they are asked one-sidedly.
    p_values += [gains[over].p_value / 2 if gains[over].value > 0 else 1.0 for over in starts]
    return Case(key, (key[0], twin), gains, max(p_values))


def _p_over_context(gain: Estimate) -> float:
    # Where a context's classes are nearly even, its majority swings against each fold's test
    # rows. That makes it too easy to beat, so it is asked at half the level.
    return min(2 * p_of_gain(gain), 1.0)


def deciding_tests(cases: list[Case], scores: Scoreboard) -> pd.DataFrame:
    rows = [
        (*case.key, name_of(over, case.key), scores.design.deciding, *estimate)
        for case in cases
        for over, estimate in case.gains.items()
    ]
    return pd.DataFrame(rows, columns=TEST_COLUMNS)


def contested(cases: list[Case]) -> list[Case]:
    """Those that could have won: a variant that answers as its twin does adds no comparison."""
    return [case for case in cases if case.gains[case.twin][:3] != (0, 0, 0)]


def corrected(cases: list[Case]) -> dict[Key, float]:
    """Each one's p for "helped", allowing for all variants and classifiers."""
    if not (rivals := contested(cases)):
        return {}
    p_values = holm(np.array([case.p_helped for case in rivals]))
    return {case.key: float(p) for case, p in zip(rivals, p_values, strict=True)}


def judge(cases: list[Case], scores: Scoreboard, grid: Grid) -> pd.DataFrame:
    """A verdict, its reason, and the gain over the twin, for each judged variant."""
    by_key, p_holm = {case.key: case for case in cases}, corrected(cases)
    rows: list[tuple[Any, ...]] = []
    keys = [
        (classifier, variant)
        for classifier in grid.classifiers
        for variant in [NONE] * grid.reads_context(classifier) + grid.judged
    ]
    for key in keys + [(AUTO, AUTO)] * (grid.auto is not None):
        if (case := by_key.get(key)) is not None:
            gain = (*case.gains[case.twin], p_holm.get(key, 1.0))
            rows.append((*key, *verdict_of(case, scores), case.twin[1], *gain))
        else:
            cause = (
                "no test context is in training" if key[1] in grid.idle else "there is one context"
            )
            reason = f"{_noun(key[1])} cannot act: {cause}"
            rows.append((*key, CANNOT_ACT, reason, "", *[np.nan] * 5))
    numbers = ["gain", "ci_low", "ci_high", "p_value", "p_overall"]
    return pd.DataFrame(
        rows, columns=["classifier", "variant", "verdict", "reason", "twin", *numbers]
    )


def context_suffices(case: Case, scores: Scoreboard, alpha: float = ALPHA) -> bool:
    """Whether it beats its twin only by what the context alone already tells."""
    if not must_beat_guesses(scores.measure):
        return False
    alone, majority = case.row(CONTEXT_ALONE), case.row(MAJORITY)
    return (
        p_of_gain(case.gains[case.twin]) <= alpha
        and _p_over_context(case.gains[alone]) > ALPHA
        and p_of_gain(scores.compare(alone, majority)) <= alpha
    )


def verdict_of(case: Case, scores: Scoreboard) -> tuple[str, str]:
    measure, noun, gain = scores.measure, _noun(case.key[1]), case.gains[case.twin]

    def figure(row: Key) -> str:
        return f"{measure.shown(scores.score(row))} for {name_of(row, case.key)}"

    score = measure.shown(scores.score(case.key))
    value, low, high = map(measure.shown_gain, gain[:3])
    figures = (
        f"{score} against {figure(case.twin)}, its blind twin "
        f"({value}, 95% interval {low} to {high}, p = {gain.p_value:.2g})"
    )
    if case.p_helped <= ALPHA:
        return HELPED, f"{noun} helps: {figures}"
    if p_of_gain(gain, -1) <= ALPHA:
        return HURT, f"{noun} hurts: {figures}"
    if context_suffices(case, scores):
        alone = figure(case.row(CONTEXT_ALONE))
        return (
            CONTEXT_SUFFICES,
            f"the context alone does as well, with {alone}; {noun} gives {figures}",
        )
    if p_of_gain(gain) <= ALPHA:
        nearest = max(case.gains, key=lambda over: p_of_gain(case.gains[over]))
        return NO_EVIDENCE, f"{noun} gives {figures}, but is not shown to beat {figure(nearest)}"
    allowed = f"the data allow a gain of at most {high} {measure.gain_unit}"
    if not contested([case]):
        figures = f"{score}, exactly as its blind twin {case.twin[1]} does"
        allowed = "the context changed no test row's score"
    start = (case.key[0], NONE)
    over_none = [case.gains[start], scores.compare(case.twin, start)] if start in case.gains else []
    if over_none and max(map(p_of_gain, over_none)) <= ALPHA:
        reason = f"{noun} beats {figure(start)}, but also without the context: {figures}"
        return SCALING_HELPED, f"{reason}; {allowed}"
    return NO_EVIDENCE, f"{noun} gives {figures}; {allowed}"


def _noun(variant: str) -> str:
    return "the combination" if "+" in variant else _NOUNS.get(variant, variant)

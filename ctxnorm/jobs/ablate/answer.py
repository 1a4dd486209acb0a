"""The one answer that a report begins with: whether the context helps, and what to use."""

from typing import NamedTuple

from ctxnorm.engine.controls import (
    AUTO,
    AUTO_BLIND,
    CONTEXT_ALONE,
    GLOBAL,
    MAJORITY,
    NONE,
    is_control,
)
from ctxnorm.engine.plan import Key
from ctxnorm.engine.scoring import Scoreboard
from ctxnorm.jobs.ablate.grid import Grid
from ctxnorm.jobs.ablate.verdict import (
    CANNOT_ACT,
    CONTEXT_SUFFICES,
    HELPED,
    HURT,
    NO_EVIDENCE,
    Case,
    contested,
    context_suffices,
    corrected,
    p_of_gain,
)
from ctxnorm.statistics.paired_tests import ALPHA

_IN_WORDS = {
    NONE: "the features as they are",
    GLOBAL: "one z-score for all rows",
    AUTO_BLIND: "its context-blind choice",
}


class Answer(NamedTuple):
    """`verdict` is one of those of a variant; `classifier` and `variant` name the row to use."""

    text: str
    verdict: str
    classifier: str
    variant: str


def overall_answer(cases: list[Case], scores: Scoreboard, grid: Grid) -> Answer:
    return _Weighing(cases, scores, grid).answer()


class _Weighing:
    """Every claim here allows for the number of variants and classifiers that were looked at."""

    def __init__(self, cases: list[Case], scores: Scoreboard, grid: Grid) -> None:
        self.cases, self.scores, self.grid, self.measure = cases, scores, grid, scores.measure
        self.rivals = contested(cases)
        self.alpha = ALPHA / max(len(self.rivals), 1)
        self.context = " / ".join(grid.roles.context)
        self.blind = [key for key in scores.terms if grid.is_blind(*key)]

    def answer(self) -> Answer:
        context, p_overall = self.context, corrected(self.cases)
        if not self.cases:
            cause = (
                "no test context is in training" if self.grid.idle else "all rows share one context"
            )
            return self._without_context(
                CANNOT_ACT, f"The context, {context}, cannot act: {cause}."
            )
        if not self.rivals:
            found = f"No gain from {context} was found: it changed no test row's score."
            return self._without_context(NO_EVIDENCE, found)
        if winners := [case for case in self.rivals if p_overall[case.key] <= ALPHA]:
            return self._helped(max(winners, key=lambda case: self._merit(case.key)), p_overall)
        if alone := [
            case for case in self.rivals if context_suffices(case, self.scores, self.alpha)
        ]:
            return self._context_alone(alone[0])
        best = max(self.rivals, key=lambda case: case.gains[self._bar(case)].value)
        losers = [c for c in self.rivals if p_of_gain(c.gains[c.twin], -1) <= self.alpha]
        if hopeful := [case for case in self.rivals if case.p_helped <= ALPHA]:
            return self._undecided(max(hopeful, key=lambda case: self._merit(case.key)))
        if len(losers) == len(self.rivals):
            return self._without_context(
                HURT, f"Using {context} hurts: at best, {self._gain(best)}."
            )
        found = f"No gain from {context} was found"
        if losers:
            worst = min(losers, key=lambda case: case.gains[case.twin].value)
            loss = self.measure.shown_gain(worst.gains[worst.twin].value)
            found += f", and {self._name(worst.key)} hurts ({loss} {self.measure.gain_unit})"
        return self._without_context(NO_EVIDENCE, f"{found}: at best, {self._gain(best)}.")

    def _helped(self, case: Case, p_overall: dict[Key, float]) -> Answer:
        # Holm's correction asks less of a variant once stronger ones have passed.
        n_open = sum(p >= p_overall[case.key] for p in p_overall.values())
        found = f"Using {self.context} helps: {self._gain(case, case.twin, ALPHA / n_open)}."
        best = max([*self.blind, case.key], key=self._merit)
        advice = f"Use {self._scored(case.key)}."
        if best != case.key:
            advice = f"Yet {self._scored(best)} does as well without it, so use that."
        return Answer(f"{found} {advice}", HELPED, *best)

    def _context_alone(self, case: Case) -> Answer:
        alone, majority = case.row(CONTEXT_ALONE), case.row(MAJORITY)
        found = (
            f"The context alone does as well as any strategy that gains by it: {self.context} by "
            f"itself has {self._difference(alone, majority, self.alpha)}."
        )
        best = max([*self.blind, alone], key=self._merit)
        return Answer(f"{found} Use {self._scored(best)}.", CONTEXT_SUFFICES, *best)

    def _undecided(self, case: Case) -> Answer:
        """It wins by itself, but one of so many could by chance."""
        found = (
            f"A gain from {self.context} is possible but not shown: {self._gain(case, case.twin)}."
        )
        safe = self._without_context(NO_EVIDENCE, found)
        if self._merit(case.key) <= self._merit(safe[2:]):
            return safe
        advice = f"Try {self._scored(case.key)} on more data; without the context, the best is"
        return safe._replace(text=f"{found} {advice} {self._scored(safe[2:])}.")

    def _without_context(self, verdict: str, found: str) -> Answer:
        best = max(self.blind, key=self._merit)
        majority = next(key for key in self.blind if key[1] == MAJORITY)
        if p_of_gain(self.scores.compare(best, majority)) > ALPHA / len(self.blind):
            advice = f"Without it, nothing here is shown to beat {self._scored(majority)}."
            return Answer(f"{found} {advice}", verdict, *majority)
        return Answer(f"{found} Use {self._scored(best)}.", verdict, *best)

    def _merit(self, key: Key) -> float:
        # Rounded, so that of equal pipelines the first and simplest wins.
        return float(f"{self.measure.sign * self.scores.score(key):.9g}")

    def _bar(self, case: Case) -> Key:
        """The best of the rows that it must beat."""
        return max(case.gains, key=self._merit)

    def _gain(self, case: Case, over: Key | None = None, alpha: float | None = None) -> str:
        difference = self._difference(case.key, over or self._bar(case), alpha or self.alpha, case)
        return f"{self._name(case.key)} has {difference}"

    def _difference(self, key: Key, over: Key, alpha: float, case: Case | None = None) -> str:
        value, low, high = map(
            self.measure.shown_gain, self.scores.compare(key, over, None, alpha)[:3]
        )
        rival = "the same steps without it" if case and over == case.twin else self._name(over)
        count = len(self.rivals)
        allowing = f", allowing for {count} comparisons" if count > 1 else ""
        interval = f"95% interval {low} to {high}{allowing}"
        return f"a gain of {value} {self.measure.gain_unit} over {rival} ({interval})"

    def _name(self, key: Key) -> str:
        classifier, variant = key
        if variant == MAJORITY:
            return "a constant guess"
        if variant == CONTEXT_ALONE:
            return f"{self.context} alone"
        if variant == AUTO or (variant == NONE and not self.grid.is_blind(*key)):
            return classifier
        return f"{classifier} with {_IN_WORDS.get(variant, variant)}"

    def _scored(self, key: Key) -> str:
        row = f"{key[1]}, " if is_control(key[1]) and key[1] not in self._name(key) else ""
        score = self.measure.shown(self.scores.score(key))
        return f"{self._name(key)} ({row}{self.measure.label} {score})"

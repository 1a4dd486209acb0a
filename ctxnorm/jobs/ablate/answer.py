"""The one answer that a report begins with: whether the context helps, and what to use."""

from typing import NamedTuple

from ctxnorm.engine.controls import (
    AUTO,
    AUTO_BLIND,
    BLIND,
    CONTEXT_ALONE,
    GLOBAL,
    MAJORITY,
    NONE,
)
from ctxnorm.engine.plan import Key
from ctxnorm.engine.scoring import Scoreboard
from ctxnorm.jobs.ablate.grid import Grid
from ctxnorm.jobs.ablate.needs import BOTH, KNOWN, NEW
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
    must_beat_guesses,
    p_of_gain,
)
from ctxnorm.statistics.paired_tests import ALPHA

_IN_WORDS = {
    NONE: "the features as they are",
    GLOBAL: "one z-score for all rows",
    "control:global+weight": "one z-score and weights for all rows",
    AUTO_BLIND: "its context-blind choice",
}
_WHERE = {
    KNOWN: "in contexts seen in training",
    NEW: "in new contexts",
    BOTH: "in a mix of new contexts and those seen in training",
}


class Answer(NamedTuple):
    """`verdict` is one of those of a variant; `classifier` and `variant` name the row to use."""

    text: str
    verdict: str
    classifier: str
    variant: str
    #: The row that the text advises to use or to try, if that uses features and context.
    advised: Key | None = None


def overall_answer(cases: list[Case], scores: Scoreboard, grid: Grid, contexts: str) -> Answer:
    """Two sentences: what was found in the tested kind of `contexts`, and what to use."""
    return _Weighing(cases, scores, grid, contexts).answer()


class _Weighing:
    """Every claim here allows for the number of cases that were looked at."""

    def __init__(self, cases: list[Case], scores: Scoreboard, grid: Grid, contexts: str) -> None:
        self.cases, self.scores, self.grid, self.measure = cases, scores, grid, scores.measure
        self.where = _WHERE[contexts]
        self.rivals = contested(cases)
        self.alpha = ALPHA / max(len(self.rivals), 1)
        self.context = " / ".join(grid.roles.context)
        self.blind = [key for key in scores.terms if grid.is_blind(*key)]
        if not must_beat_guesses(self.measure):
            self.blind = [key for key in self.blind if key[1] != MAJORITY]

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
            found = f"No gain from {context} was found {self.where}: it changed no row's score."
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
        shortfall = self._shortfall(best)
        if len(losers) == len(self.rivals):
            found = f"Using {context} hurts {self.where}: {shortfall}."
            return self._without_context(HURT, found)
        found = f"No gain from {context} was found {self.where}: {shortfall}"
        if losers:
            worst = min(losers, key=lambda case: case.gains[case.twin].value)
            found += f", and {self._name(worst.key)} hurts"
        return self._without_context(NO_EVIDENCE, f"{found}.")

    def _shortfall(self, best: Case) -> str:
        """What the best case gains over a row that it is not shown to beat."""
        is_single = len(self.rivals) == 1
        beats_twin = p_of_gain(best.gains[best.twin]) <= self.alpha
        over = best.twin if is_single and not beats_twin else self._bar(best)
        text = f"it gives {self._gain(best.key, over, self.alpha)}"
        if over != best.twin:
            text += f" over {self._name(over)}"
        return text if is_single else f"at best {text}"

    def _helped(self, case: Case, p_overall: dict[Key, float]) -> Answer:
        # Holm's correction asks less of a variant once stronger ones have passed.
        n_open = sum(p >= p_overall[case.key] for p in p_overall.values())
        gain = self._gain(case.key, case.twin, ALPHA / n_open)
        found = f"Using {self.context} helps {self.where}: it gives {gain}."
        best = max([*self.blind, case.key], key=self._merit)
        if best == case.key:
            return Answer(f"{found} Use {self._scored(best)}.", HELPED, *best, advised=best)
        advice = f"Yet {self._scored(best)} does as well without it, so use that."
        return Answer(f"{found} {advice}", HELPED, *best)

    def _context_alone(self, case: Case) -> Answer:
        alone, majority = case.row(CONTEXT_ALONE), case.row(MAJORITY)
        found = (
            f"The context alone does as well as any strategy {self.where}: over a constant guess, "
            f"{self.context} gives {self._gain(alone, majority, self.alpha)}."
        )
        best = max([*self.blind, alone], key=self._merit)
        return Answer(f"{found} Use {self._scored(best)}.", CONTEXT_SUFFICES, *best)

    def _undecided(self, case: Case) -> Answer:
        """It wins by itself, but one of so many could by chance."""
        gain = self.measure.shown_gain(case.gains[case.twin].value)
        found = (
            f"A gain from {self.context} is possible but not shown {self.where}: {gain} "
            f"{self.measure.gain_unit} could be luck among {len(self.rivals)} tries."
        )
        safe = self._without_context(NO_EVIDENCE, found)
        blind = (safe.classifier, safe.variant)
        if self._merit(case.key) <= self._merit(blind):
            return safe
        advice = f"Use {self._scored(blind)}, or try {self._scored(case.key)} on more data."
        return safe._replace(text=f"{found} {advice}", advised=case.key)

    def _without_context(self, verdict: str, found: str) -> Answer:
        best = max(self.blind, key=self._merit)
        majority = next((key for key in self.blind if key[1] == MAJORITY), None)
        if majority and p_of_gain(self.scores.compare(best, majority)) > ALPHA / len(self.blind):
            advice = f"Without it, nothing here is shown to beat {self._scored(majority)}."
            return Answer(f"{found} {advice}", verdict, *majority)
        return Answer(f"{found} Use {self._scored(best)}.", verdict, *best)

    def _merit(self, key: Key) -> float:
        # Rounded, so that of equal pipelines the first and simplest wins.
        return float(f"{self.measure.sign * self.scores.score(key):.9g}")

    def _bar(self, case: Case) -> Key:
        """The best of the rows that it must beat."""
        return max(case.gains, key=self._merit)

    def _gain(self, key: Key, over: Key, alpha: float) -> str:
        estimate = self.scores.compare(key, over, None, alpha)
        value, low, high = map(self.measure.shown_gain, estimate[:3])
        # Of a loss, a bare +0.6 would read as more of it.
        lead = "a gain of " * (self.measure.sign < 0)
        return f"{lead}{value} {self.measure.gain_unit} (95% interval {low} to {high})"

    def _name(self, key: Key) -> str:
        classifier, variant = key
        if variant == MAJORITY:
            return "a constant guess"
        if variant == CONTEXT_ALONE:
            return f"{self.context} alone"
        if variant == AUTO or (variant == NONE and not self.grid.is_blind(*key)):
            return classifier
        if variant.startswith(f"{BLIND}+"):
            return f"{classifier} with context-blind {variant.removeprefix(f'{BLIND}+')}"
        return f"{classifier} with {_IN_WORDS.get(variant, variant)}"

    def _scored(self, key: Key) -> str:
        score = self.measure.shown(self.scores.score(key))
        return f"{self._name(key)} ({self.measure.label} {score})"

"""Which built-in pipelines are validated: the cheap ones, dear ones that promise, and a gate."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline

from ctxnorm.auto import constants
from ctxnorm.auto.candidates import (
    ALIGNED,
    NORMALIZED,
    SCALED,
    STANDARDIZED,
    STEADY,
    Candidate,
    Preparation,
    blind_candidates,
    bold_corrections,
    for_known_contexts,
    for_new_contexts,
    free_corrections,
)
from ctxnorm.auto.constants import SearchBudget
from ctxnorm.auto.folds import LabelledRows, compact
from ctxnorm.auto.leaderboard import Judge, Leaderboard, Performance
from ctxnorm.auto.validation import Validator
from ctxnorm.strategies.gate import ContextualGate, MixSigns, gated, trust_of


class Search:
    """`results` holds what one leaderboard ranks, the simplest first."""

    def __init__(
        self,
        rows: LabelledRows,
        judge: Judge,
        budget: SearchBudget,
        *,
        is_known: bool,
        same_class_mix: bool,
    ) -> None:
        self.rows, self.judge, self.budget = rows, judge, budget
        self.validator = Validator(judge, is_known=is_known)
        self.results: dict[Any, Performance] = {}
        contextual = (
            for_known_contexts(rows, budget)
            if is_known
            else for_new_contexts(rows, budget, same_class_mix=same_class_mix)
        )
        scouts = self._scouts() if budget.is_thorough else []
        self._add(blind_candidates(rows, budget) + contextual + scouts)
        if budget.is_thorough:
            self._add(self._promised())
            self._add(self._blends())
        if is_known:
            return
        leaders = self._leaders()
        endings = (
            [("shifts",), *bold_corrections(rows)] if same_class_mix else free_corrections(rows)
        )
        self._add([stem._replace(after=after) for after in endings for stem in leaders])
        if not same_class_mix:
            self._add_gate(leaders)

    def _add(self, candidates: list[Candidate]) -> None:
        self.results |= self.validator.validate(
            [each for each in candidates if each not in self.results]
        )

    def _merit(self, candidate: Candidate) -> float:
        return float(self.results[candidate].merits[self.judge.whole].mean())

    def _accuracy(self, candidate: Candidate) -> float:
        return float(self.results[candidate].is_right[self.judge.whole].mean())

    def _stems(self) -> list[Candidate]:
        """The best in whole contexts first."""
        return sorted(
            (each for each in self.results if not each.after), key=self._merit, reverse=True
        )

    def _scouts(self) -> list[Candidate]:
        """Quick pipelines that show whether boosting and the aligner would earn their time."""
        sizes = np.bincount(self.rows.contexts)
        if self.rows.X.shape[1] > constants.MOST_QUADRATIC_FEATURES:
            return []
        can_align = (
            1 < len(sizes) <= constants.MOST_EXPANDED_CONTEXTS
            and np.median(sizes) >= constants.FEWEST_ROWS_TO_SELECT
        )
        return [Candidate(SCALED, "tree"), *([Candidate(ALIGNED, "lda")] if can_align else [])]

    def _promised(self) -> list[Candidate]:
        stems, found = self._stems(), []
        if (tree := Candidate(SCALED, "tree")) in self.results:
            best = max(self._accuracy(each) for each in stems if not each.context_steps)
            is_near = 1 - self._accuracy(tree) < constants.TREE_ERRORS * (1 - best)
            if is_near and len(self.rows.X) >= constants.FEWEST_ROWS_TO_BOOST:
                found.append(Candidate(SCALED, "boosting"))
                found += [Candidate(NORMALIZED, "boosting")] if self.rows.contexts.any() else []
        if (aligned := Candidate(ALIGNED, "lda")) in self.results:
            plain = [each for each in stems if each.before == ("normalize", "weight")]
            if self._merit(aligned) > self._merit(plain[0]._replace(learner="lda")):
                found.append(plain[0]._replace(before=ALIGNED))
        return found

    def _blends(self) -> list[Candidate]:
        """After each choice of steps, the best classifier with the best of another family."""
        by_steps: dict[tuple[str, ...], dict[str, Candidate]] = {}
        for stem in self._stems():
            if "select" not in stem.before and stem.learner != "tree":
                by_steps.setdefault(stem.before, {}).setdefault(stem.learner[:3], stem)
        pairs = [list(own.values())[:2] for own in by_steps.values() if len(own) > 1]
        return [
            Candidate(
                a.before,
                f"{a.learner}+{b.learner}",
                (),
                (self.results[a].sharpness, self.results[b].sharpness),
            )
            for a, b in pairs
        ]

    def _leaders(self) -> list[Candidate]:
        """The best stems that are context-blind, and the best of each that normalizes."""
        stems = self._stems()
        blind = [each for each in stems if not each.context_steps][: constants.BLIND_LEADERS]
        normalizing = [
            next(each for each in stems if each.before[0] == first)
            for first in ("mixture", "normalize")
        ]
        if not self.budget.is_thorough:
            blind, normalizing = blind[:1], [max(normalizing, key=self._merit)]
        if self.rows.times is not None:
            blind = list(dict.fromkeys([*blind, STEADY]))
        return blind + normalizing

    def _add_gate(self, leaders: list[Candidate]) -> None:
        """Between the best pipeline that is safe under skew, and the best that matches the mix."""
        safe: Any = Leaderboard(self.results, self.judge).chosen
        merits = {
            each: self._merit(each) for each in self.results if each.context_steps and each != safe
        }
        endings = bold_corrections(self.rows)
        for bold in (stem._replace(after=after) for stem in leaders for after in endings):
            answers = self.validator.probabilities(bold, only_whole=True)
            merits[bold] = float(self.judge.merits(answers, self.judge.whole).mean())
        bold = max(merits, key=merits.__getitem__)
        if merits[bold] > self._merit(safe):
            gate, performance = learn_gate(self.validator, safe, bold)
            self.results[gate] = performance


class Gated(NamedTuple):
    """An `Entrant`. Without `weights`, it follows the gate's own rule of distance."""

    safe: Candidate
    bold: Candidate
    sharpness: tuple[float, float]
    weights: tuple[tuple[str, float], ...] | None = None

    def __str__(self) -> str:
        return f"gate({self.safe} | {self.bold})"

    @property
    def context_steps(self) -> int:
        return max(self.safe.context_steps, self.bold.context_steps) + 1

    def fewest_rows(self, n_classes: int) -> int:
        # Fewer rows than classes are a sign like any other, and call for the safe answer.
        own = self.safe if self.weights else self.bold
        return max(own.fewest_rows(n_classes), constants.FEWEST_ROWS)

    def pipeline(self, table: Preparation, rows: LabelledRows, sharpness: float) -> Pipeline:
        safe = self.safe.pipeline(table, rows, self.sharpness[0])
        bold = self.bold.pipeline(table, rows, self.sharpness[1])
        context, bins = table.context, table.bins
        weights = None if self.weights is None else dict(self.weights)
        gate = ContextualGate(safe[1:], bold[1:], context=context, bins=bins, weights=weights)
        return Pipeline([safe.steps[0], ("gate", gate)])


def unvalidated_gate(known: Leaderboard, *, same_class_mix: bool) -> Gated:
    """For too few training contexts: z-scores where the rows lie far off, and else no change."""
    blind = [
        each for each in known.results if isinstance(each, Candidate) and not each.context_steps
    ]
    accuracy = {each: known.results[each].is_right.mean() for each in blind}
    safe = max(blind, key=accuracy.__getitem__)
    if accuracy[safe] <= accuracy[STEADY] + constants.CLEAR_LEAD:
        safe = STEADY
    bold = safe._replace(before=STANDARDIZED, after=("match",) if same_class_mix else ())
    return Gated(safe, bold, (known.results[safe].sharpness,) * 2)


def learn_gate(validator: Validator, safe: Candidate, bold: Candidate) -> tuple[Gated, Performance]:
    """Its performance is that of gates which did not see the context that they judge."""
    judge = validator.judge
    answers = validator.probabilities(safe), validator.probabilities(bold)
    signs, copies = _signs(judge, *answers)
    sizes = np.bincount(copies)
    gains = np.diff([judge.performance(each).merits for each in answers], axis=0)[0]
    gains = np.bincount(copies, gains) / sizes
    parts = (np.bincount(copies, judge.groups) / sizes).round() % constants.GATE_FOLDS
    trust = np.zeros(len(sizes))
    for part in np.unique(parts):
        others = parts != part
        trust[~others] = trust_of(signs[~others], _fitted_weights(signs[others], gains[others]))
    sharpness = validator.sharpness[safe.stem], validator.sharpness[bold.stem]
    gate = Gated(safe, bold, sharpness, tuple(_fitted_weights(signs, gains).items()))
    return gate, judge.performance(gated(trust[copies], *answers))


def _signs(judge: Judge, safe: np.ndarray, bold: np.ndarray) -> tuple[pd.DataFrame, np.ndarray]:
    """The signs of every copy of every held-out context, and each test row's copy."""
    tables, copies, start = list[pd.DataFrame](), [], 0
    for train, test, *_ in judge.folds:
        present, classes = np.unique(train.classes, return_inverse=True)
        own = [each[start : start + len(test.X), present] for each in (safe, bold)]
        codes, start = compact(test.contexts), start + len(test.X)
        copies.append(codes + sum(map(len, tables)))
        tables.append(MixSigns(train.X, train.contexts, classes).of(test.X, codes, *own))
    return pd.concat(tables, ignore_index=True), np.concatenate(copies)


def _fitted_weights(signs: pd.DataFrame, gains: np.ndarray) -> dict[str, float]:
    """A copy counts by what is at stake in it, so even odds mean that no gain is expected."""
    if not ((gains > 0).any() and (gains < 0).any()):
        return {"bias": 1.0 if gains.sum() > 0 else -1.0}
    center, unit = signs.mean(), signs.std().clip(lower=1e-3)
    model = LogisticRegression(C=constants.GATE_FREEDOM)
    model.fit(
        (signs - center) / unit, gains > 0, sample_weight=np.abs(gains) / np.abs(gains).mean()
    )
    slopes = model.coef_[0] / unit
    return {"bias": float(model.intercept_[0] - slopes @ center), **slopes.to_dict()}

"""Which built-in pipelines are validated: the cheap ones, then dear ones where those promise."""

from typing import Any

import numpy as np

from ctxnorm.auto import constants
from ctxnorm.auto.candidates import (
    ALIGNED,
    NORMALIZED,
    SCALED,
    STEADY,
    Candidate,
    blind_candidates,
    bold_corrections,
    for_known_contexts,
    for_new_contexts,
    free_corrections,
)
from ctxnorm.auto.constants import Budget
from ctxnorm.auto.folds import CodedRows
from ctxnorm.auto.gating import learn_gate
from ctxnorm.auto.judge import Judge, Performance
from ctxnorm.auto.leaderboard import Leaderboard
from ctxnorm.auto.validation import Validator


class Search:
    """`results` holds what one leaderboard ranks, the simplest first."""

    def __init__(
        self, rows: CodedRows, judge: Judge, budget: Budget, *, is_known: bool, same_class_mix: bool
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

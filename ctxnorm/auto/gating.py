"""A gate between two built-in pipelines, whose weights are learned on held-out contexts."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline

from ctxnorm.auto import constants
from ctxnorm.auto.candidates import STANDARDIZED, STEADY, Candidate
from ctxnorm.auto.folds import CodedRows, compact
from ctxnorm.auto.judge import Judge, Performance
from ctxnorm.auto.leaderboard import Leaderboard
from ctxnorm.auto.preparation import Preparation
from ctxnorm.auto.validation import Validator
from ctxnorm.strategies.adjusting.mix_signs import MixSigns
from ctxnorm.strategies.gate import ContextualGate, gated, trust_of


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

    def pipeline(self, table: Preparation, rows: CodedRows, sharpness: float) -> Pipeline:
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

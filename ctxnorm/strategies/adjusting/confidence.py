"""How sure an adjusted answer may be in a new context, as learned from held-out contexts.

A correction that is estimated from unlabelled rows takes its own guesses for evidence, and so
ends far too sure. The remedy scales each row's log-probabilities, and never changes their order.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from ctxnorm.core.contexts import membership

#: How many signs describe the correction of a context.
N_SIGNS = 3
# Few contexts stand behind the weights of the signs, so these are held back, by so many rows.
_PENALTY = 3.0
_LARGEST_GAP = 230.0


class Adjusted(NamedTuple):
    """Rows' probabilities after and before correction, and the signs of their contexts."""

    corrected: np.ndarray
    plain: np.ndarray
    signs: np.ndarray


def context_signs(
    corrected: np.ndarray, plain: np.ndarray, codes: np.ndarray, mix: np.ndarray
) -> np.ndarray:
    """For each context, how much its correction overrules the classifier.

    The signs are the share of answers that it changes, and how far the class shares before and
    after it lie from the training mix. Every code needs a row.
    """
    means = membership(codes) / np.bincount(codes)[:, None]
    changed = means @ (corrected.argmax(axis=1) != plain.argmax(axis=1))
    gaps = [np.abs(means @ each - mix).sum(axis=1) / 2 for each in (plain, corrected)]
    return np.column_stack([changed, *gaps])


class Confidence:
    """Turns corrected probabilities into true ones.

    Each class's gap in log-probability to the likeliest is squashed, since a huge gap says little
    more than a large one. It is then scaled by a factor that follows from the signs of the row's
    context, and from whether the classifier agreed. Both are fitted by log loss.
    """

    def __init__(self, answers: Adjusted, truth: np.ndarray, weights: np.ndarray) -> None:
        terms = _terms(answers)
        self.low, self.high = terms.min(axis=0), terms.max(axis=0)
        self.center, spread = terms.mean(axis=0), terms.std(axis=0)
        self.unit = np.where(spread > 1e-9, spread, np.inf)
        gaps, design = _gaps(answers.corrected), self._design(terms)
        # One imagined mistake, so that a flawless record does not make an answer certain.
        doubt = 1 / (len(truth) + 1)
        targets = (1 - doubt) * np.eye(gaps.shape[1])[truth] + doubt / gaps.shape[1]
        weights = weights / weights.mean()

        def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
            knee, factors = np.exp(values[0]), np.exp(design @ values[1:])[:, None]
            squashed = knee * np.log1p(gaps / knee)
            logs = log_softmax(-factors * squashed, axis=1)
            errors = weights[:, None] * (targets - np.exp(logs)) * factors
            by_knee = (errors * (squashed - gaps * knee / (knee + gaps))).sum()
            slopes = np.append(by_knee, (errors * squashed).sum(axis=1) @ design)
            slopes[2:] += 2 * _PENALTY * values[2:]
            total = -weights @ (targets * logs).sum(axis=1) + _PENALTY * (values[2:] ** 2).sum()
            return total / len(truth), slopes / len(truth)

        bounds = [(-3, 6), (-7, 3), *[(-2, 2)] * terms.shape[1]]
        start = np.append(1.0, np.zeros(design.shape[1]))
        found = minimize(loss, start, jac=True, bounds=bounds, tol=1e-12).x
        self.knee, self.slopes = float(np.exp(found[0])), found[1:]

    def probabilities(self, answers: Adjusted) -> np.ndarray:
        """In which the likeliest class of each row is still that of `answers.corrected`."""
        factors = np.exp(self._design(_terms(answers)) @ self.slopes)[:, None]
        squashed = self.knee * np.log1p(_gaps(answers.corrected) / self.knee)
        found = np.asarray(softmax(-factors * squashed, axis=1))
        # A small factor may round a narrow lead away.
        rows, chosen = np.arange(len(found)), answers.corrected.argmax(axis=1)
        is_lost = found.argmax(axis=1) != chosen
        found[rows[is_lost], chosen[is_lost]] = np.nextafter(found[is_lost].max(axis=1), 1)
        return found

    def _design(self, terms: np.ndarray) -> np.ndarray:
        # Nothing is known beyond what the held-out contexts showed.
        scaled = (terms.clip(self.low, self.high) - self.center) / self.unit
        return np.column_stack([np.ones(len(terms)), scaled])


def _gaps(probabilities: np.ndarray) -> np.ndarray:
    logs = np.log(np.maximum(probabilities, np.exp(-_LARGEST_GAP)))
    return np.asarray(logs.max(axis=1, keepdims=True) - logs)


def _terms(answers: Adjusted) -> np.ndarray:
    """The context's signs, and what the classifier gave the answer beside its own favourite."""
    chosen = answers.corrected.argmax(axis=1)
    support = answers.plain[np.arange(len(chosen)), chosen] / answers.plain.max(axis=1)
    return np.column_stack([answers.signs, support])

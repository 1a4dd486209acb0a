"""The three questions: does a column tell alone, with a partner, and does a context move it?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ctxnorm.diagnosis.budget import Budget, afford
from ctxnorm.diagnosis.effects import INTERVALS
from ctxnorm.diagnosis.multiplicity import step_down
from ctxnorm.diagnosis.permutation import Draws, Null, Scores, describe
from ctxnorm.diagnosis.sample import Sample
from ctxnorm.diagnosis.variables import Variable
from ctxnorm.messages import warn

_ALONE_DEGREES = (1, 2, 4, 8)
_PAIR_DEGREES = (1, 3)
_QUARTERS = 4
_MOST_STRATA = 64
_MEAN_INTERVALS = 12
_MOST_LINES = 10


@dataclass(frozen=True)
class Alone:
    """One entry for each of the sample's columns."""

    p_values: np.ndarray
    strengths: np.ndarray
    shifts: np.ndarray  # the strength of a plain shift between the classes
    budget: Budget


@dataclass(frozen=True)
class Together:
    """Strengths have the shape (candidates, partners)."""

    candidates: list[str]
    partners: list[str]
    p_values: np.ndarray
    strengths: np.ndarray
    shifts: np.ndarray  # the strength of a shift that has one direction for all of the partner
    budget: Budget


def search_alone(sample: Sample, random: np.random.Generator) -> Alone:
    """Permute the class."""
    names = list(sample.variables)
    budget = afford(
        sample,
        list(sample.variables.values()),
        partners=1,
        labels=sample.n_classes,
        degree=max(_ALONE_DEGREES),
    )
    sample = sample.at_most(budget.rows, random)
    strengths = np.zeros((2, len(names), budget.draws))
    for at, columns, groups in _by_unit(sample, names):
        null = Null(sample.classes, np.zeros(len(sample)), groups, _draws(budget, random))
        any_way = describe(columns, _ALONE_DEGREES, categories=True)
        shift = describe(columns, (1,), categories=False)
        strengths[:, at] = null.strengths([(any_way, None), (shift, None)], len(at))
    return Alone(step_down(strengths[0]), strengths[0, :, 0], strengths[1, :, 0], budget)


def search_together(
    sample: Sample,
    candidates: list[str],
    partners: list[str],
    primary: list[str],
    random: np.random.Generator,
) -> Together:
    """Permute the class among rows that are alike in the partner. Partners come best first."""
    budget = afford(
        sample,
        [sample.variables[name] for name in candidates],
        partners=len(partners),
        labels=sample.n_classes,
        degree=max(_PAIR_DEGREES) + 2,
    )
    if budget.partners < len(partners):
        warn(
            f"Only the {budget.partners} of {len(partners)} columns that tell most alone were "
            "tried as partners: to try others, choose fewer columns with features (--features)."
        )
        partners = partners[: budget.partners]
    sample = sample.at_most(budget.rows, random)
    best = np.full((len(candidates), budget.draws), -np.inf)
    strengths, shifts = np.zeros((2, len(candidates), len(partners)))
    for at, columns, groups in _by_unit(sample, candidates):
        draws = _draws(budget, random)
        shift = describe(columns, (1,), categories=False)
        any_way = describe(columns, _PAIR_DEGREES, categories=True)
        cells = np.column_stack([column.cells(_MEAN_INTERVALS) for column in columns])
        n_units = len(sample) if groups is None else len(np.unique(groups))
        for place, name in enumerate(partners):
            partner = sample.variables[name]
            questions: list[tuple[Scores, np.ndarray | None]] = [(shift, None)]
            if partner.is_ordered:
                # A context that shifts the partner is one number, however many categories it has.
                means = partner.mean_in_cells(cells)
                questions.append((_each_alone(means), None))
            if partner.is_discrete:
                questions.append((any_way, partner.cells(0)))
            if partner.is_ordered and (partner.n_values > _QUARTERS or not partner.is_discrete):
                questions.append((any_way, partner.intervals(_QUARTERS)))
            # Signs of groups are shared between partners; permutations within strata cannot be.
            own = draws if groups is not None else _draws(budget, random)
            null = Null(sample.classes, partner.cells(_strata_count(n_units)), groups, own)
            found = null.strengths(questions, len(at))
            if partner.is_ordered and name in primary and place < _MOST_LINES:
                # Where the partner all but fixes the class, its strata leave nothing to permute.
                # A context still shows in what a straight line in the partner gets wrong.
                whole = Null(sample.classes, np.zeros(len(sample)), groups, draws)
                left = _each_alone(_off_the_line(means, partner))
                found = np.vstack([found, whole.strengths([(left, None)], len(at))])
            found[:, [column.name == name for column in columns]] = 0
            shifts[at, place] = found[0, :, 0]
            strongest = found.max(axis=0)
            strengths[at, place] = strongest[:, 0]
            best[at] = np.maximum(best[at], strongest)
    return Together(candidates, partners, step_down(best), strengths, shifts, budget)


def search_sensitive(
    sample: Sample, features: list[str], contexts: list[str], random: np.random.Generator
) -> np.ndarray:
    """Permute the context within each class. Returns p-values, shape (contexts, features).

    A context that only changes the class mix therefore moves no feature.
    """
    labels = [sample.variables[name] for name in contexts]
    budget = afford(
        sample,
        [sample.variables[name] for name in features],
        partners=len(contexts),
        labels=sum(c.n_values if c.is_discrete else INTERVALS for c in labels) // len(labels),
        degree=2 * max(_PAIR_DEGREES),
    )
    sample = sample.at_most(budget.rows, random)
    columns = [sample.variables[name] for name in features]
    scores = describe(columns, _PAIR_DEGREES, categories=True)
    strengths = np.zeros((len(contexts), len(features), budget.draws), dtype=np.float32)
    for at, name in enumerate(contexts):
        cells, groups = sample.variables[name].cells(INTERVALS), sample.units_for(name).groups
        null = Null(cells, sample.classes, groups, _draws(budget, random))
        found = null.strengths([(scores, None), (scores, sample.classes)], len(features))
        strengths[at] = found.max(axis=0)
        strengths[at, [feature == name for feature in features]] = 0
    return step_down(strengths.reshape(-1, budget.draws)).reshape(len(contexts), len(features))


def _by_unit(
    sample: Sample, names: Sequence[str]
) -> Iterator[tuple[list[int], list[Variable], np.ndarray | None]]:
    """The columns that are tested by row, then those tested by group, with their positions."""
    by_row = [sample.units_for(name).groups is None for name in names]
    for wanted, groups in ((True, None), (False, sample.groups)):
        if at := [place for place, is_by_row in enumerate(by_row) if is_by_row == wanted]:
            yield at, [sample.variables[names[place]] for place in at], groups


def _draws(budget: Budget, random: np.random.Generator) -> Draws:
    return Draws(budget.draws, int(random.integers(2**63)))


def _strata_count(n_units: int) -> int:
    """About the root of the count, and a multiple of four, so that strata lie within quarters."""
    return min(_QUARTERS * max(round(n_units**0.5 / _QUARTERS), 1), _MOST_STRATA)


def _each_alone(values: np.ndarray) -> Scores:
    count = values.shape[1]
    return Scores(values, sparse.eye_array(count, dtype=np.float32).tocsr(), np.arange(count))


def _off_the_line(means: np.ndarray, partner: Variable) -> np.ndarray:
    """What is left of each column of `means` after a straight line in the partner's ranks."""
    ranks = np.ma.masked_where(
        np.isnan(means), np.broadcast_to(partner.ranks()[:, None], means.shape)
    )
    ranks, centred = ranks.anom(axis=0), np.ma.masked_invalid(means).anom(axis=0)
    slopes = ((ranks * centred).sum(axis=0) / (ranks**2).sum(axis=0)).filled(0)
    return (centred - slopes * ranks).filled(np.nan).astype(np.float32)

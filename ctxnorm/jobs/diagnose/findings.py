"""From the searches to each column's role, the size of its effect, and what moves it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ctxnorm.core.cautions import class_mix
from ctxnorm.core.messages import warn
from ctxnorm.jobs.diagnose.sample import FEW_VALUES, INTERVALS, RankedColumn, Sample
from ctxnorm.jobs.diagnose.searches import (
    Alone,
    Together,
    search_alone,
    search_sensitive,
    search_together,
)

LEVEL = 0.05
# Alone and with a partner: two chances to call noise something, which share the level.
_SEARCHES = 2
# A simpler account of a finding stands if it has this share of the finding's strength.
_MOST_OF_IT = 0.75
_MOST_CONTEXTS = 20
# Of the variance of the median measurement's ranks. In a large table, far less is significant.
_LEAST_SHARE = 0.05
_MOST_TESTED = 5
_NO_VARIANCE = 1e-12
# The rough measure that picks the candidates looks at no more than these.
_MOST_SCREENED_ROWS, _MOST_SCREENED_FEATURES = 5000, 50
_PARTNER_INTERVALS = 10


class FoundRoles(NamedTuple):
    table: pd.DataFrame
    contexts: list[str]  # the declared ones, then those found, the most promising first
    rows_tested: dict[str, int]


def find_roles(sample: Sample, declared: list[str], seed: int) -> FoundRoles:
    """Run the searches in turn. The `declared` contexts are examined whatever their role."""
    random = np.random.default_rng(seed)
    alone = search_alone(sample, random)
    table = pd.DataFrame(
        {"p_alone": np.minimum(_SEARCHES * alone.p_values, 1), "p_with_partner": np.nan},
        index=pd.Index(list(sample.variables), name="column"),
    )
    table["role"] = np.where(table["p_alone"] <= LEVEL, "primary", "irrelevant")
    table["partner"] = table["masked_by"] = ""
    rows_tested = {"alone": alone.budget.rows}
    strength = dict.fromkeys(table.index, 0.0)
    candidates = list(table.index[(table["role"] != "primary") | table.index.isin(declared)])
    if candidates and len(table) > 1:
        by_promise = table.index[np.argsort(-alone.strengths, kind="stable")]
        partners = list(dict.fromkeys([*declared, *by_promise]))
        primary = list(table.index[table["role"] == "primary"])

        def likely_contexts() -> list[str]:
            # A site tells nothing alone, and so would be the first partner to be left out.
            return [*declared, *_likely_movers(sample, candidates, random)[0]]

        together = search_together(sample, candidates, partners, primary, likely_contexts, random)
        _add_partners(table, sample, declared, alone, together)
        rows_tested["with_partner"] = together.budget.rows
        strength |= dict(zip(candidates, together.strengths.max(axis=1), strict=True))
    found = [name for name in table.index[table["role"] == "contextual"] if name not in declared]
    found.sort(key=lambda name: -strength[name])
    contexts = [*declared, *_few_contexts(sample, found, random)]
    table["p_value"] = table[["p_alone", "p_with_partner"]].min(axis=1)
    within = table["partner"].where(table["role"] == "contextual", table["masked_by"])
    table["effect"] = [
        _effect_size(sample.variables[name], sample.classes, sample.variables.get(other))
        for name, other in within.items()
    ]
    table["sensitive_to"] = _sensitivities(table, sample, contexts, random)
    if not found:
        # Where the class is hard to predict, a site has no partner to help, but still shows.
        idle = list(table.index[table["role"] == "irrelevant"])
        movers = _find_movers(sample, declared or idle, random, level=LEVEL)
        contexts = list(dict.fromkeys([*contexts, *movers]))
        table["sensitive_to"] = [
            tuple(other for other in contexts if other in known or name in movers.get(other, ()))
            for name, known in table["sensitive_to"].items()
        ]
    # The mix test is neither corrected nor by group, so it needs the search's support or a request.
    is_asked = (table["p_alone"] <= LEVEL) | table.index.isin(declared)
    table["class_mix_differs"] = [
        asked and _mix_differs(sample, name) for name, asked in is_asked.items()
    ]
    columns = ["role", "effect", "p_value", "partner", "sensitive_to", "class_mix_differs"]
    columns += ["masked_by", "p_alone", "p_with_partner"]
    return FoundRoles(table[columns], contexts, rows_tested)


def _few_contexts(sample: Sample, found: list[str], random: np.random.Generator) -> list[str]:
    """Every measurement that a site moves can stand in for it, so the site itself goes first."""
    if len(found) <= _MOST_CONTEXTS:
        return found
    warn(
        f"Only {_MOST_CONTEXTS} of the {len(found):,} contextual columns were examined for the "
        "features that they move: to examine another, name it as the context (--context)."
    )
    return list(dict.fromkeys([*_likely_movers(sample, found, random)[0], *found]))[:_MOST_CONTEXTS]


def _add_partners(
    table: pd.DataFrame, sample: Sample, declared: list[str], alone: Alone, together: Together
) -> None:
    """Mark the columns that tell with a partner: contextual, unless they are faintly primary."""
    p_values = pd.Series(np.minimum(_SEARCHES * together.p_values, 1), together.candidates)
    table["p_with_partner"] = p_values
    strengths = pd.DataFrame(together.strengths, together.candidates, together.partners)
    shifts = pd.DataFrame(together.shifts, together.candidates, together.partners)
    by_itself = pd.DataFrame({"any": alone.strengths, "shift": alone.shifts}, table.index)
    is_primary = table["role"] == "primary"
    helpful = p_values.index[p_values <= LEVEL]

    def likeness_to_a_feature(name: str) -> tuple[bool, bool, float]:
        is_measurement = not sample.variables[name].is_discrete
        return name not in declared, is_measurement, by_itself.at[name, "shift"]

    for name in helpful:
        enough = _MOST_OF_IT * strengths.loc[name].max()
        # A shift that keeps its direction throughout a partner that says nothing about the class
        # is a shift in the whole table too, only harder to see there. Where each of a pair
        # shifts within the other, one of them is primary: the one more like a feature.
        masks = [
            partner
            for partner in shifts.loc[name].sort_values(ascending=False, kind="stable").index
            if shifts.at[name, partner] >= enough
            and not is_primary[partner]
            and (
                partner not in helpful
                or likeness_to_a_feature(name) > likeness_to_a_feature(partner)
            )
        ]
        if is_primary[name]:
            table.at[name, "partner"] = strengths.loc[name].idxmax()
        elif by_itself.at[name, "any"] >= enough:
            table.at[name, "role"] = "primary"
        elif masks and name not in declared:
            table.loc[name, ["role", "masked_by"]] = "primary", masks[0]
        else:
            table.loc[name, ["role", "partner"]] = "contextual", strengths.loc[name].idxmax()


def _sensitivities(
    table: pd.DataFrame, sample: Sample, contexts: list[str], random: np.random.Generator
) -> list[tuple[str, ...]]:
    features = list(table.index[table["role"] == "primary"])
    moved_by = {}
    if features and contexts:
        p_values = search_sensitive(sample, features, contexts, random)
        for feature, column in zip(features, p_values.T, strict=True):
            moved_by[feature] = tuple(contexts[at] for at in np.flatnonzero(column <= LEVEL))
    return [moved_by.get(name, ()) for name in table.index]


def _mix_differs(sample: Sample, name: str) -> bool:
    cells = sample.variables[name].cells(INTERVALS)
    present = cells >= 0
    return bool(present.any() and class_mix(cells[present], sample.classes[present]).is_clear)


def _find_movers(
    sample: Sample, candidates: list[str], random: np.random.Generator, *, level: float
) -> dict[str, set[str]]:
    """The candidates that move at least half of the measurements, strongest first, and which.

    Those measurements need not tell about the class.
    """
    tested, features = _likely_movers(sample, candidates, random)
    if not tested:
        return {}
    is_moved = search_sensitive(sample, features, tested, random) <= level
    return {
        name: {features[at] for at in np.flatnonzero(moved)}
        for name, moved in zip(tested, is_moved, strict=True)
        if moved.mean() >= 0.5
    }


def _likely_movers(
    sample: Sample, candidates: list[str], random: np.random.Generator
) -> tuple[list[str], list[str]]:
    """The few categories that seem to move the measurements most, and those measurements.

    The class is not compared with anything, so the choice cannot favour a finding about it.
    """
    categories = dict.fromkeys(name for name in candidates if _is_category(sample.variables[name]))
    features = [
        name
        for name, variable in sample.variables.items()
        if variable.is_ordered and variable.n_values > FEW_VALUES and name not in categories
    ]
    if not categories or not features:
        return [], features
    few = sample.at_most(_MOST_SCREENED_ROWS, random)
    spaced = features[:: 1 + len(features) // _MOST_SCREENED_FEATURES]
    ranks = np.column_stack([few.variables[name].ranks() for name in spaced])
    shares = {
        name: np.median(_explained(ranks, few.variables[name].cells(0))) for name in categories
    }
    ordered = sorted(categories, key=lambda name: -shares[name])[:_MOST_TESTED]
    return [name for name in ordered if shares[name] >= _LEAST_SHARE], features


def _is_category(variable: RankedColumn) -> bool:
    """Counts repeat too, but unlike the numbers of sites they have rare values."""
    if not variable.is_discrete or variable.n_values < 2:
        return False
    if not variable.is_ordered or variable.n_values <= FEW_VALUES:
        return True
    return bool(np.bincount(variable.cells(0)[variable.present]).min() >= 3)


def _explained(values: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Each column's share of variance between the cells, less what chance would put there."""
    usable = (cells >= 0)[:, None] & ~np.isnan(values)
    members = (cells == np.arange(cells.max() + 1)[:, None]).astype(float)
    counts, sizes = usable.sum(axis=0), members @ usable
    values = np.where(usable, values, 0)
    values = (values - values.sum(axis=0) / np.maximum(counts, 1)) * usable
    between = ((members @ values) ** 2 / np.maximum(sizes, 1)).sum(axis=0)
    total = (values**2).sum(axis=0)
    chance = (np.count_nonzero(sizes, axis=0) - 1) / np.maximum(counts - 1, 1)
    varies = total > _NO_VARIANCE
    return np.where(varies, between / np.where(varies, total, 1) - chance, 0)


def _effect_size(
    variable: RankedColumn, classes: np.ndarray, partner: RankedColumn | None = None
) -> float:
    """Cramér's V less its bias; with a partner, summed over the partner's cells."""
    cells = variable.cells(INTERVALS)
    strata = np.zeros_like(cells) if partner is None else partner.cells(_PARTNER_INTERVALS)
    effect = _cramers_v(cells, classes, strata)
    if variable.n_categories <= FEW_VALUES:
        return effect
    # Many categories leave too few rows in a cell, so neighbours are also tried joined: in their
    # own order, or in that of the partner's mean.
    if partner is not None and partner.is_ordered:
        variable = replace(variable, values=partner.mean_in_cells(cells[:, None])[:, 0])
    elif not variable.is_ordered:
        return effect
    return max(effect, _cramers_v(variable.intervals(INTERVALS), classes, strata))


def _cramers_v(cells: np.ndarray, classes: np.ndarray, strata: np.ndarray) -> float:
    usable = (cells >= 0) & (strata >= 0)
    cells, classes, strata = cells[usable], classes[usable], strata[usable]
    freedom = min(np.count_nonzero(np.bincount(codes)) for codes in (cells, classes)) - 1
    if freedom < 1:
        return 0.0
    present = np.flatnonzero(np.bincount(strata))
    excess = sum(_excess(cells[strata == at], classes[strata == at]) for at in present)
    return float(np.sqrt(max(excess, 0) / (len(cells) * freedom)))


def _excess(cells: np.ndarray, classes: np.ndarray) -> float:
    """Pearson's statistic less its mean over all permutations."""
    # SciPy's crosstab takes many times as long, which tells over thousands of columns.
    heights, widths = np.bincount(cells), np.bincount(classes)
    expected = np.outer(heights, widths).ravel() / len(cells)
    counts = np.bincount(cells * len(widths) + classes, minlength=len(expected))
    counts, expected = counts[expected > 0], expected[expected > 0]
    freedom = (np.count_nonzero(heights) - 1) * (np.count_nonzero(widths) - 1)
    mean = freedom * len(cells) / max(len(cells) - 1, 1)
    return float(((counts - expected) ** 2 / expected).sum() - mean)

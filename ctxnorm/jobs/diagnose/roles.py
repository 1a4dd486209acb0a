"""From the searches to each column's role."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ctxnorm.core.cautions import class_mix
from ctxnorm.core.messages import warn
from ctxnorm.jobs.diagnose.effects import INTERVALS, effect_size
from ctxnorm.jobs.diagnose.movers import find_movers, likely_movers
from ctxnorm.jobs.diagnose.sample import Sample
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


class FoundRoles(NamedTuple):
    table: pd.DataFrame
    contexts: list[str]  # the declared ones, then those found, the most promising first
    rows_tested: dict[str, int]


def find_roles(sample: Sample, declared: list[str], seed: int) -> FoundRoles:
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
            return [*declared, *likely_movers(sample, candidates, random)[0]]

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
        effect_size(sample.variables[name], sample.classes, sample.variables.get(other))
        for name, other in within.items()
    ]
    table["sensitive_to"] = _sensitivities(table, sample, contexts, random)
    if not found:
        # Where the class is hard to predict, a site has no partner to help, but still shows.
        idle = list(table.index[table["role"] == "irrelevant"])
        movers = find_movers(sample, declared or idle, random, level=LEVEL)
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
    return list(dict.fromkeys([*likely_movers(sample, found, random)[0], *found]))[:_MOST_CONTEXTS]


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

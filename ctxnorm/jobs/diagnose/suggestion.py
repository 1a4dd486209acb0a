"""The ablation to run next, as keywords and as a command line."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from ctxnorm.core.column_kinds import looks_continuous, text_columns
from ctxnorm.core.columns import as_list
from ctxnorm.core.messages import shell_line
from ctxnorm.core.roles import ResolvedTable
from ctxnorm.jobs.diagnose.findings import FoundRoles
from ctxnorm.jobs.diagnose.sample import FEW_VALUES, INTERVALS, Sample

# With fewer, a test by group can never reach 0.05.
_FEWEST_HELD_OUT = 6


def likely_groups(frame: pd.DataFrame, sample: Sample) -> list[str]:
    """Columns of many categories that each hold one class, such as the id of a patient."""
    return [
        name
        for name, variable in sample.variables.items()
        if max(FEW_VALUES, 2 * sample.n_classes) < variable.n_values <= variable.present.sum() / 2
        and variable.fixes(sample.classes)
        and not looks_continuous(frame[name])
    ]


def suggest(
    table: ResolvedTable, sample: Sample, findings: FoundRoles, *, names_features: bool
) -> dict[str, Any] | None:
    """Keywords of `ablate`, or None where there is no context to try.

    With `names_features` they list the features, as the user did, and else the columns to ignore.
    """
    frame, roles = table.frame, table.roles
    splits = [
        name for name in text_columns(frame, [*sample.variables]) if _marks_split(frame[name])
    ]
    found = [name for name in findings.contexts if name not in splits]
    context = roles.context or found[:1]
    # Within a context such as sex may lie a finer one, the speaker, whose rows belong together.
    finer = [
        name
        for name in found
        if name not in context
        and sample.variables[name].n_categories > FEW_VALUES
        and not _is_measurement(frame[name], sample)
        and all(_is_fixed_by(frame, coarse, [name]) for coarse in context)
    ][:1]
    context = roles.context or finer or context
    others = [name for name in sample.variables if name not in {*context, *splits}]
    if not context or not others:
        return None
    keywords: dict[str, Any] = {"target": roles.target, "context": context}
    binned = [name for name in context if _is_measurement(frame[name], sample)]
    if binned:
        keywords["bins"] = dict.fromkeys(binned, INTERVALS)
    suspects = [name for name in likely_groups(frame, sample) if [name] != others]
    group = roles.group or suspects[:1] or finer
    if not group and not binned and len(frame[context].value_counts()) >= _FEWEST_HELD_OUT:
        group = context
    if set(group) == set(context) and not binned:
        keywords["holdout_contexts"] = True
        # A held-out context is new to the classifier, but a coarser one, such as sex, is not.
        coarser = [
            name
            for name in found
            if name in others
            and frame[name].notna().all()
            and frame[name].nunique() < _FEWEST_HELD_OUT
            and _is_fixed_by(frame, name, context)
        ]
        if coarser and len(others) > 1:
            keywords["expand"] = coarser[:1]
    elif group:
        keywords["group"] = group
    splits = [name for name in splits if name not in context]
    if splits and (not group or _is_fixed_by(frame, splits[0], group)):
        keywords["split"] = splits[0]
    taken = {*context, *group, *keywords.get("expand", ()), *splits}
    ignored = [name for name in roles.ignored if name not in roles.context]
    if names_features:
        keywords["features"] = [name for name in others if name not in taken]
    elif ignore := [*ignored, *roles.left_out, *splits[int("split" in keywords) :]]:
        keywords["ignore"] = ignore
    return keywords


def command_line(file: Path, keywords: Mapping[str, Any]) -> str:
    """
    >>> command_line(Path("ab.csv"), {"target": "y", "context": ["age"], "bins": {"age": 5}})
    'ctxnorm ablate ab.csv --target y --context age --bins age=5 --out ablation'
    """
    words = ["ctxnorm", "ablate", f"./{file}" if str(file).startswith("-") else str(file)]
    for keyword, value in keywords.items():
        flag = f"--{keyword.replace('_', '-')}"
        if value is True:
            words.append(flag)
        elif isinstance(value, Mapping):
            words += [word for name, count in value.items() for word in (flag, f"{name}={count}")]
        else:
            words += [word for item in as_list(value) for word in (flag, str(item))]
    return shell_line([*words, "--out", "ablation"])


def _marks_split(column: pd.Series) -> bool:
    return {str(value).strip().casefold() for value in column.unique()} == {"train", "test"}


def _is_fixed_by(frame: pd.DataFrame, name: str, others: list[str]) -> bool:
    return bool(frame.groupby(others, observed=True)[name].nunique().max() == 1)


def _is_measurement(column: pd.Series, sample: Sample) -> bool:
    variable = sample.variables[column.name]
    if not variable.is_discrete:
        return True
    return variable.is_ordered and variable.n_values > FEW_VALUES and looks_continuous(column)

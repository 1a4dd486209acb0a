"""What the report's tables say. The terminal, the page, Markdown and LaTeX only lay it out."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pandas as pd

from ctxnorm.core.messages import printable
from ctxnorm.engine.controls import AUTO, NONE, is_control
from ctxnorm.jobs.ablate.findings import Findings
from ctxnorm.jobs.ablate.summary import SYNERGY
from ctxnorm.jobs.ablate.verdict import NO_EVIDENCE
from ctxnorm.report import words
from ctxnorm.statistics.measures import MEASURES, REGRESS, Measure


class Column(NamedTuple):
    head: str
    cells: list[str]
    over: str = ""  # a heading shared with its neighbours


@dataclass(frozen=True)
class TextTable:
    """Plain text in columns. The first `n_names` columns hold names, and the rest numbers."""

    title: str
    columns: list[Column]
    marks: list[str]  # for each row, the letters of its footnotes
    footnotes: dict[str, str]
    n_names: int = 1
    first_control: int | None = None
    bold: frozenset[tuple[int, int]] = frozenset()  # cells, by row and column

    @property
    def rows(self) -> list[tuple[str, ...]]:
        return list(zip(*(column.cells for column in self.columns), strict=True))

    @property
    def spans(self) -> list[tuple[str, int]]:
        """The upper headings and how many columns each covers; empty if there are none."""
        overs = [column.over for column in self.columns]
        return [(over, len(list(run))) for over, run in groupby(overs)] if any(overs) else []


def verdict_tables(findings: Findings) -> list[TextTable]:
    """The verdicts with the gains that they rest on, if there are any."""
    verdicts, measure = findings.verdicts, findings.measure
    if verdicts.empty or not words.has_twins(findings) or verdicts["gain"].isna().all():
        return []
    columns = [
        _names(verdicts, "classifier"),
        _names(verdicts, "variant")._replace(head="strategy"),
        _names(verdicts, "verdict"),
        *_gains(verdicts.rename(columns={"gain": "difference"}), measure),
        _p_column("p", verdicts["p_value"], ""),
    ]
    title = words.gain_name(measure, "the blind twin")
    # A small p beside "no evidence" would otherwise look like a mistake.
    falls_short = (verdicts["verdict"] == NO_EVIDENCE) & (verdicts["ci_low"] > 0)
    marks = ["*" * bool(each) for each in falls_short]
    short = "beats its twin, but is not shown to beat another row that it must"
    return [TextTable(title, columns, marks, {"*": short} if any(marks) else {}, n_names=3)]


def twin_legend(findings: Findings) -> str:
    test = words.long_test_name(findings, findings.run["design"]["verdict_test"])
    return (
        "A blind twin takes the same steps with every row in one context. Each verdict is its own "
        f"5% test, the {test}; the answer allows for all variants and classifiers."
    )


def score_tables(findings: Findings) -> list[TextTable]:
    """A table for each classifier, then one of any comparisons between classifiers."""
    notes = dict.fromkeys(part for note in findings.table["note"] for part in _parts(note))
    letters = {note: _letters(number) for number, note in enumerate(notes)}
    tables = [
        _score_table(findings, rows, letters)
        for _, rows in findings.table.groupby("classifier", sort=False)
    ]
    return tables + _across_classifiers(findings)


def effect_tables(findings: Findings) -> list[TextTable]:
    """The table of effects, unless the run has none."""
    effects = findings.effects
    if effects.empty:
        return []
    columns = [_names(effects, "classifier"), _names(effects, "effect")]
    columns += _gains(effects, findings.measure)
    title = words.gain_name(findings.measure, NONE)
    synergy = "the gain of the strategies together, less the sum of their gains alone"
    marks = ["*" if effect == SYNERGY else "" for effect in effects["effect"]]
    return [TextTable(title, columns, marks, {"*": synergy} if any(marks) else {}, n_names=2)]


def legend(findings: Findings) -> str:
    """The tests behind the p-values and intervals, in words."""
    first, *others = (
        words.long_test_name(findings, test) for test in findings.run["design"]["tests"]
    )
    beside = "".join(f", with the {other} beside it" for other in others)
    which = "p of the grid" if (findings.table["variant"] == AUTO).any() else "p"
    measure = findings.measure
    unit = ", in percent" if measure.is_accuracy else "; lower is better" * (measure.sign < 0)
    return (
        f"Each {which} compares a variant with none, by the {first}{beside}. "
        "Holm p allows for the number of variants tested. "
        f"Intervals are for {measure.label}{unit}."
    )


def _score_table(findings: Findings, rows: pd.DataFrame, letters: dict[str, str]) -> TextTable:
    title = printable(rows["classifier"].iloc[0])
    if (seeds := rows["seeds"].max()) > 1:
        title += f" (mean and sd over {seeds} seeds)"
    columns = [_names(rows, "variant"), *_score_columns(rows, findings.measure)]
    if (rows["variant"] == NONE).any():
        columns += _test_columns(findings, rows)
    notes = [_parts(note) for note in rows["note"]]
    return TextTable(
        title,
        columns,
        marks=[",".join(letters[part] for part in parts) for parts in notes],
        footnotes={
            letter: printable(note)
            for note, letter in letters.items()
            if any(note in parts for parts in notes)
        },
        first_control=next((i for i, name in enumerate(rows["variant"]) if is_control(name)), None),
    )


def _score_columns(rows: pd.DataFrame, tested: Measure) -> list[Column]:
    """The tested measure comes last, beside its interval."""
    columns, usual = [], ["r2", "mae", "rmse"]
    if tested.task != REGRESS:
        counts = zip(rows["correct"], rows["total"], strict=True)
        cells = [f"{words.count(correct)}/{total}" for correct, total in counts]
        columns, usual = [Column("correct", cells)], ["accuracy"]
    with_sd = "accuracy" if tested.is_accuracy else tested.name
    for measure in [*(MEASURES[name] for name in usual if name != tested.name), tested]:
        scores = [measure.shown(score) for score in rows[measure.name]]
        columns.append(Column(printable(words.short_name(measure)), scores))
        if measure.name == with_sd and rows["seeds"].max() > 1:
            deviations = [measure.shown(sd).removesuffix("%") for sd in rows[f"{with_sd}_sd"]]
            columns.append(Column("sd", deviations))
    # Other measures can be negative, where a dash would read as a sign.
    joint = "-" if tested.is_accuracy else " to "
    intervals = [
        joint.join(tested.shown(end).removesuffix("%") for end in ends)
        for ends in zip(rows["ci_low"], rows["ci_high"], strict=True)
    ]
    return [*columns, Column("95% CI", intervals)]


def _test_columns(findings: Findings, rows: pd.DataFrame) -> list[Column]:
    classifier, test, other = rows[["classifier", "test", "other_test"]].iloc[0]
    columns = _p_columns(rows, words.short_test_name(findings, test))
    if other:
        over = words.short_test_name(findings, other)
        columns.append(_p_column("p", rows["other_p_value"], over))
        if other == findings.run["design"]["verdict_test"]:
            p_holm = findings.tests.set_index(["classifier", "variant", "against", "test"])
            known = p_holm["p_holm"].to_dict()
            keys = [(classifier, variant, NONE, other) for variant in rows["variant"]]
            columns.append(_p_column("Holm p", [known.get(key, np.nan) for key in keys], over))
    return columns


def _across_classifiers(findings: Findings) -> list[TextTable]:
    tests = findings.tests
    own_rows = set(zip(findings.table["classifier"], findings.table["variant"], strict=True))
    across = [
        key not in own_rows for key in zip(tests["classifier"], tests["against"], strict=True)
    ]
    test = findings.run["design"]["verdict_test"]
    tests = tests[np.array(across, dtype=bool) & (tests["test"] == test)]
    if tests.empty:
        return []
    columns = [_names(tests, name) for name in ("classifier", "variant", "against")]
    p, p_holm = _p_columns(tests, words.short_test_name(findings, test))
    columns += [*_gains(tests, findings.measure), p, *([p_holm] if any(p_holm.cells) else [])]
    rivals = "each row that it must beat" if words.has_twins(findings) else "context-blind answers"
    title = words.gain_name(findings.measure, rivals)
    return [TextTable(title, columns, [""] * len(tests), {}, n_names=3)]


def _names(rows: pd.DataFrame, name: str) -> Column:
    return Column(name, [printable(value) for value in rows[name]])


def _gains(rows: pd.DataFrame, measure: Measure) -> list[Column]:
    gains, lows, highs = (
        list(map(measure.shown_gain, rows[name])) for name in ("difference", "ci_low", "ci_high")
    )
    intervals = [low and f"{low} to {high}" for low, high in zip(lows, highs, strict=True)]
    return [Column("gain", gains), Column("95% CI", intervals)]


def _p_columns(rows: pd.DataFrame, over: str) -> list[Column]:
    return [_p_column("p", rows["p_value"], over), _p_column("Holm p", rows["p_holm"], over)]


def _p_column(head: str, values: Iterable[float], over: str) -> Column:
    return Column(head, [words.p_value(value) for value in values], over)


def _parts(note: str) -> list[str]:
    return note.split("; ") if note else []


def _letters(number: int) -> str:
    """a to z, then aa, bb and so on."""
    return chr(ord("a") + number % 26) * (number // 26 + 1)

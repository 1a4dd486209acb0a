"""One comparison, from its entries to its tables of results."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from ctxnorm.core.messages import collect_warnings, listed, nearest_names, warn
from ctxnorm.engine.methods import SETTING_KEYS, Method, MethodPlan, check_settings
from ctxnorm.engine.options import Running, json_value
from ctxnorm.engine.resuming import Fit, Pair, frame_fingerprint, run_methods
from ctxnorm.engine.running import check_size, describe_data
from ctxnorm.jobs.compare.loading import SKEW_DRAWS, WHOLE, LoadedTable, load_table, with_settings
from ctxnorm.jobs.compare.ranking import TEST_COLUMNS, Ranking, answer, rank_methods
from ctxnorm.jobs.compare.scoring import SCORE_COLUMNS, score_table
from ctxnorm.jobs.compare.suite import Entry, Suite
from ctxnorm.report.folder import new_run

_COLUMNS_COMPARED = 50


def run_comparison(suite: Suite, running: Running, store: Path | None) -> dict[str, Any]:
    """The fields of a `ComparisonResult`."""
    names = [entry.name for entry in suite.methods]
    if len(names) < 2:
        raise ValueError("A comparison needs at least two methods.")
    baseline = names[0] if suite.baseline is None else suite.baseline
    if baseline not in names:
        raise ValueError(
            f"The baseline {baseline!r} is no method; {nearest_names(baseline, names)}."
        )
    warnings: list[str] = []
    methods, tables = [], {}
    for entry in suite.methods:
        with _noting(warnings, f"Method {entry.name!r}"):
            methods.append((entry, entry.method()))
    for entry in suite.tables:
        with entry.checking(SETTING_KEYS):
            check_settings(entry.keys)
        with _noting(warnings, f"Table {entry.name!r}"):
            tables[entry.name] = load_table(entry)
    plans, refusals = _plans(tables, methods, running)
    # Before the work, so that the user can stop and mend the suite.
    for message in warnings:
        warn(message)
    splits = {name: [*map(own.work, range(len(own.splits)))] for name, own in tables.items()}
    work = run_methods(plans, splits, running, store)

    rows, tests, times = list[Any](), list[Any](), list[Any]()
    for table in tables.values():
        fits = {name: (work.fits | refusals)[table.name, name] for name in names}
        idle = {
            name: plan.idle(table.splits)
            for (own, name), plan in plans.items()
            if own == table.name
        }
        own_rows, own_tests = score_table(table, fits, idle, baseline)
        rows, tests = rows + own_rows, tests + own_tests
        ran = {name: own for name, own in fits.items() if not isinstance(own, str)}
        times += [(table.name, name, sum(fit.seconds for fit in own)) for name, own in ran.items()]
        for message in _warnings_of_fits(table.name, ran):
            warnings.append(message)
            warn(message)
    scores = pd.DataFrame(rows, columns=SCORE_COLUMNS)
    if scores["score"].isna().all():
        raise ValueError(f"Every method failed on every table. {scores['failure'].iloc[0]}")
    measures = {name: own.measure for name, own in tables.items()}
    ranking = rank_methods(scores, measures, baseline, _sharing_rows(list(tables.values())))
    all_tests = pd.DataFrame(ranking.tests + tests, columns=TEST_COLUMNS)
    run = new_run("comparison") | {
        "answer": answer(ranking, all_tests),
        "baseline": baseline,
        "ranked_on": ranking.complete,
        "data": {name: _describe(table) for name, table in tables.items()},
        "methods": {entry.name: json_value(entry.keys) for entry in suite.methods},
        "notes": _notes(tables, ranking),
        "warnings": warnings,
    }
    return {
        "scores": scores,
        "tests": all_tests.fillna(dict.fromkeys(["method", "against", "table", "class_mix"], "")),
        "ranks": ranking.ranks,
        "times": pd.DataFrame(times, columns=["table", "method", "seconds"]),
        "run": run,
        "n_reused": work.n_reused,
    }


@contextmanager
def _noting(warnings: list[str], place: str) -> Iterator[None]:
    with collect_warnings() as said:
        yield
    warnings += [f"{place}: {message}" for message in said.values()]


def _warnings_of_fits(table: str, fits: dict[str, list[Fit]]) -> list[str]:
    """The first of each topic, with all the methods that gave one."""
    topics: dict[str, tuple[str, dict[str, None]]] = {}
    for name, own in fits.items():
        for fit in own:
            for topic, text in fit.warnings.items():
                topics.setdefault(topic, (text, {}))[1][name] = None
    return [f"Table {table!r}, method {listed(names)}: {text}" for text, names in topics.values()]


def _plans(
    tables: dict[str, LoadedTable], methods: list[tuple[Entry, Method]], running: Running
) -> tuple[dict[Pair, MethodPlan], dict[Pair, Any]]:
    """A method that suits some tables fails on the others. One that suits none is a mistake."""
    plans, refusals = {}, {}
    for table in tables.values():
        for entry, method in methods:
            try:
                # The table has given its warnings.
                with collect_warnings():
                    plan = MethodPlan(method, *with_settings(table, **method.settings))
                check_size(plan.problem, plan.strategies, len(table.splits), running)
                plans[table.name, entry.name] = plan
            except ValueError as error:
                refusals[table.name, entry.name] = str(error)
    for entry, _ in methods:
        if all((name, entry.name) in refusals for name in tables):
            table = next(iter(tables.values()))
            cause = refusals[table.name, entry.name]
            inherited = tuple(key for key in SETTING_KEYS if key not in entry.keys)
            if table.entry.keys_in(cause, inherited):
                raise table.entry.mistake(inherited, cause)
            raise entry.mistake(tuple(entry.keys), cause)
    return plans, refusals


def _describe(table: LoadedTable) -> dict[str, Any]:
    options = table.options.as_json()
    del options["strategy"], options["classifier"]
    return describe_data(table.problem) | {
        "measure": table.measure.name,
        "n_splits": len(table.splits),
        "options": options,
    }


def _sharing_rows(tables: list[LoadedTable]) -> list[list[str]]:
    """The tables in groups, of which each has features with the very same values."""
    groups: list[tuple[list[str], set[str]]] = []
    for table in tables:
        frame = table.frame[table.problem.roles.features[:_COLUMNS_COMPARED]]
        # A column of few values, or a count of the rows, could be the same by design.
        telling = [name for name, column in frame.items() if _is_telling(column)]
        parts = [[name] for name in telling] or [list(frame)]
        marks = {frame_fingerprint(frame[part]) for part in parts}
        related = [group for group in groups if group[1] & marks]
        groups = [group for group in groups if group not in related]
        names = [name for group in related for name in group[0]]
        groups.append(([*names, table.name], marks.union(*(group[1] for group in related))))
    return [names for names, _ in groups]


def _is_telling(column: pd.Series) -> bool:
    return column.nunique() > 10 and not column.is_monotonic_increasing


def _notes(tables: dict[str, LoadedTable], ranking: Ranking) -> list[str]:
    notes = [
        f"Table {name!r}: {note}" for name, own in tables.items() for note in own.measure.notes
    ]
    for name, own in tables.items():
        if own.problem.dependence is not None:
            notes.append(f"Table {name!r}: {own.problem.dependence.note}")
    if left_out := [name for name in tables if name not in ranking.complete]:
        notes.append(
            f"The ranks and the tests across tables leave out {listed(left_out)}, where a method "
            "failed."
        )
    if shared := [" and ".join(map(repr, names)) for names in ranking.sharing if len(names) > 1]:
        notes.append(
            f"The tables {', and also '.join(shared)} hold the same rows. The tests across tables "
            "count such tables once, by the mean of their ranks or differences."
        )
    if any(set(table.test_sets) != {WHOLE} for table in tables.values()):
        notes.append(
            f"A skewed class mix is drawn {SKEW_DRAWS} times. A table with several mixes is ranked "
            "once, by the mean of its scores."
        )
    if ranking.is_relative and len(ranking.complete) > 1:
        notes.append(
            "The tables' scores are in different units, so Wilcoxon's test takes each difference "
            "as a share of the two scores' mean size."
        )
    return notes

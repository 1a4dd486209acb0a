"""Running every method on every split, and keeping what is finished for a later run."""

import json
import time
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ctxnorm.core.staging import staged
from ctxnorm.engine import fingerprints
from ctxnorm.engine.cluster import run_on_cluster
from ctxnorm.engine.controls import AUTO_BLIND
from ctxnorm.engine.methods import MethodPlan
from ctxnorm.engine.options import Running
from ctxnorm.engine.running import Engine, VariantError, streaming_backend
from ctxnorm.engine.workers import run_in_workers
from ctxnorm.jobs.compare.loading import LoadedTable
from ctxnorm.statistics.measures import Answers
from ctxnorm.statistics.splitters import Split

#: A table's name and a method's.
Pair = tuple[str, str]


class Fit(NamedTuple):
    """What one method gave on one split."""

    answers: list[Answers]  # for each seed
    seconds: float
    statements: list[str]
    choices: list[str]
    warnings: dict[str, str]


class Work(NamedTuple):
    #: For each split, or the reason why the method failed on the table.
    fits: dict[Pair, list[Fit] | str]
    n_reused: int


def run_all(
    tables: Mapping[str, LoadedTable],
    plans: Mapping[Pair, MethodPlan],
    running: Running,
    store: Path | None,
) -> Work:
    """The result depends neither on the jobs nor on what the store held."""
    engines = {pair: Engine.of(plan.problem, plan) for pair, plan in plans.items()}
    units = [(pair, number) for pair in plans for number in range(len(tables[pair[0]].splits))]
    files = {} if store is None else dict(_files(store, tables, plans))
    done = {unit: fit for unit, file in files.items() if (fit := _read(file)) is not None}
    n_reused, failures = len(done), dict[Pair, str]()
    open_units = [unit for unit in units if unit not in done]
    tasks = ((pair, n, *tables[pair[0]].work(n)) for pair, n in open_units if pair not in failures)
    with streaming_backend():
        for (pair, number), fit in _dispatch(engines, tasks, running):
            if isinstance(fit, str):
                failures.setdefault(pair, fit)
            else:
                done[pair, number] = fit
                if files:
                    _write(files[pair, number], fit)
            if running.progress is not None:
                ended = sum(unit in done or unit[0] in failures for unit in units)
                running.progress(ended, len(units))
    fits: dict[Pair, list[Fit] | str] = {
        pair: failures.get(pair) or [done[pair, n] for n in range(len(tables[pair[0]].splits))]
        for pair in plans
    }
    return Work(fits, n_reused)


def _dispatch(engines: dict[Pair, Engine], tasks: Iterator[Any], running: Running) -> Iterator[Any]:
    if running.scheduler is not None:
        # Dask would take a dict for many things to send.
        return run_on_cluster(running.scheduler, _fit, _Engines(engines), list(tasks))
    own = ((_Engines({task[0]: engines[task[0]]}), *task) for task in tasks)
    return run_in_workers(running.jobs, _fit, own)


class _Engines:
    def __init__(self, by_pair: dict[Pair, Engine]) -> None:
        self.by_pair = by_pair


def _fit(
    engines: _Engines, pair: Pair, number: int, split: Split, cuts: list[int]
) -> tuple[tuple[Pair, int], Fit | str]:
    start = time.perf_counter()
    try:
        [outcome] = engines.by_pair[pair].run_split(number, split, cuts)
    except VariantError as error:
        return (pair, number), f"It failed on fold {number + 1}: {error.reason}"
    answers = [own for key, own in outcome.answers.items() if key[1] != AUTO_BLIND]
    statements = sorted(set().union(*outcome.statements.values()))
    seconds = time.perf_counter() - start
    return (pair, number), Fit(answers, seconds, statements, [*outcome.choices], outcome.warnings)


def _files(
    store: Path, tables: Mapping[str, LoadedTable], plans: Mapping[Pair, MethodPlan]
) -> Iterator[tuple[tuple[Pair, int], Path]]:
    libraries = fingerprints.of_libraries()
    data = {name: _fingerprint_of_data(table) for name, table in tables.items()}
    for pair, plan in plans.items():
        [name], variant = list(plan.classifiers)[:1], plan.variant
        path = plan.path(variant)
        method = fingerprints.of_objects(
            [plan.step(path[: at + 1]) for at in range(len(path))],
            [plan.classifier(variant, name, seed) for seed in plan.seeds(name)],
            (plan.dropped(variant, name), plan.keeps_scores, plan.roles),
        )
        for number, rows in enumerate(data[pair[0]]):
            yield (pair, number), store / f"{fingerprints.digest(libraries, method, rows)}.npz"


def _fingerprint_of_data(table: LoadedTable) -> list[str]:
    """One for each split."""
    problem, roles = table.problem, table.problem.roles
    used = dict.fromkeys([*roles.features, *roles.carried, roles.target, *roles.group])
    groups = None if problem.groups is None else problem.groups.codes
    frame = fingerprints.of_frame(problem.frame[list(used)])
    shared = fingerprints.of_objects(frame, problem.classes, groups)
    return [fingerprints.of_objects(shared, table.work(n)) for n in range(len(table.splits))]


def _write(file: Path, fit: Fit) -> None:
    predicted, scores = zip(*fit.answers, strict=True)
    arrays: dict[str, Any] = {"predicted": predicted, "rest": json.dumps(fit[1:])}
    file.parent.mkdir(parents=True, exist_ok=True)
    with staged(file) as path:
        np.savez(path, **arrays | ({} if scores[0] is None else {"scores": scores}))


def _read(file: Path) -> Fit | None:
    """None where the file is missing or damaged, so that the work is done again."""
    damage = (OSError, ValueError, KeyError, EOFError, TypeError, zipfile.BadZipFile)
    with suppress(*damage), file.open("rb") as stream, np.load(stream) as stored:
        predicted = stored["predicted"]
        scores = stored.get("scores", [None] * len(predicted))
        return Fit(list(map(Answers, predicted, scores)), *json.loads(stored["rest"].item()))
    return None

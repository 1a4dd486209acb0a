"""One prediction, from its two files to the file that is written."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from ctxnorm.classifiers.scores import gives_probabilities
from ctxnorm.core.cautions import warn_of_pitfalls
from ctxnorm.core.messages import Stages, check_choice, collect_warnings, warn
from ctxnorm.core.roles import Problem, column_name, define_problem
from ctxnorm.core.target import refuse_measurement
from ctxnorm.engine.answers import ask
from ctxnorm.engine.limits import check_size
from ctxnorm.engine.methods import MethodPlan, load_method
from ctxnorm.engine.options import Options, Running
from ctxnorm.engine.running import Engine
from ctxnorm.engine.task import with_task
from ctxnorm.jobs.compare.suite import Entry, SuiteError
from ctxnorm.jobs.predict.matching import in_common_terms
from ctxnorm.jobs.predict.new_file import NewFile
from ctxnorm.jobs.predict.text import Account
from ctxnorm.jobs.predict.validation import validated_decisions
from ctxnorm.statistics.measures import CLASSIFY
from ctxnorm.statistics.splitters import Split
from ctxnorm.strategies.disclosure import disclosures
from ctxnorm.tables.formats import input_format, output_format
from ctxnorm.tables.reading import Reading
from ctxnorm.tables.samples import SPARE_SAMPLES
from ctxnorm.tables.table import read_with_roles


class _Flags(Entry):
    """A method from the command line, whose mistakes have no entry to name."""

    def mistake(self, key: str | tuple[str, ...], cause: Any) -> ValueError:
        return SuiteError(str(cause))


class _Plan(MethodPlan):
    def _lacks_scores(self, model: BaseEstimator) -> bool:
        """The file gets probabilities, whatever the measure."""
        return not gives_probabilities(model)


def predict_file(
    train: Path,
    new: Path,
    out: Path,
    reading: Reading,
    *,
    progress: Stages,
    classifier: str = "auto",
    strategy: Any = None,
    new_samples: Path | None = None,
    **given: Any,
) -> Account:
    """Write `new` again with its answers. `given` holds keywords of `ablate`."""
    output_format(out)
    input_format(new)
    check_choice("--task", given.get("task", CLASSIFY), [CLASSIFY])
    method = load_method(_Flags("method", "", {"classifier": classifier, "strategy": strategy}))
    options = Options(**given | method.settings)
    shares_sheet = new_samples is None
    with _reading(train, shares_sheet):
        frame = read_with_roles(train, reading, given, progress=progress)
        problem, options = _problem(frame, options)
    with _reading(new, shares_sheet):
        own = reading if shares_sheet else replace(reading, samples=new_samples)
        file = NewFile(new, out, own, problem, progress)
        problem, rows = in_common_terms(problem, file.inputs)
    plan = _Plan(method, problem, options)
    if plan.auto is not None and plan.strategies:
        raise ValueError("auto chooses its own steps: leave --strategy out, or name a classifier.")
    check_size(problem, plan.strategies, 1, Running())

    progress("training", 0, None)
    pipeline, engine = plan.pipeline(plan.variant, None), Engine.of(problem, plan)
    units = {"classify__groups": engine.groups, "classify__times": engine.times}
    pipeline.fit(engine.frame, engine.y, **({} if plan.auto is None else units))
    rows = rows[engine.frame.columns]
    with disclosures() as statements:
        answers = ask(pipeline, rows, problem.classes, with_scores=True)
    if plan.auto is None:
        progress("validating", 0, None)
        name = ", then ".join([*(strategy or ()), classifier])
        decisions = validated_decisions(plan, rows).assign(pipeline=name, choice=name)
    else:
        decisions = pipeline[-1].decisions(pipeline[:-1].transform(rows))
        decisions["choice"] = decisions["kind"].map(pipeline[-1].choice_)
    progress("writing", 0, None)
    file.write(answers)
    return Account(plan, decisions, sorted(statements), file.added, file.has_target)


def _problem(frame: pd.DataFrame, options: Options) -> tuple[Problem, Options]:
    if options.task is None:
        refuse_measurement(
            frame[column_name(frame, options.target, "target")],
            "predict gives only classes, so name a column of those, or give --task classify",
        )
    options = with_task(frame, replace(options, task=CLASSIFY))
    problem = define_problem(frame, options)
    rows = np.arange(len(problem.y))
    warn_of_pitfalls(problem, [Split(rows, rows[:0])], trusts_mix=False)
    return problem, options


@contextmanager
def _reading(file: Path, shares_sheet: bool) -> Iterator[None]:
    """Say which of the two files an error or a warning is about."""
    try:
        with collect_warnings() as warnings:
            yield
    except ValueError as error:
        raise ValueError(f"In {str(file)!r}: {error}") from error
    for topic, message in warnings.items():
        if not (shares_sheet and topic == SPARE_SAMPLES):
            warn(f"In {str(file)!r}: {message}")

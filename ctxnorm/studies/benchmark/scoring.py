"""Running the methods on whole and skewed test sets, and scoring them."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd

from ctxnorm.evaluation.running.workers import run_in_workers
from ctxnorm.messages import collect_warnings
from ctxnorm.statistics.splitters import with_fewer_classes
from ctxnorm.statistics.standard_errors import error_by_group
from ctxnorm.strategies.imputer import NearestNeighborImputer
from ctxnorm.studies.benchmark import methods
from ctxnorm.studies.benchmark.methods import BLIND, DEFAULT, SAME_MIX, Method
from ctxnorm.studies.benchmark.tasks import CONTEXT, Task

SKEW_SEEDS = range(5)
_KEPT_SHARE = 0.4
_WHOLE = -1


def run_benchmark(tasks: list[Task], peers: Mapping[str, Method], *, jobs: int = 1) -> pd.DataFrame:
    """A row for each task, setting (whole or skewed) and method.

    Where a method has several pipelines, it is given the one that is best on the test rows. That
    favours every method but ours.
    """
    compared = {
        BLIND: methods.context_blind,
        "paper's three": methods.three_strategies,
        **peers,
        DEFAULT: partial(methods.auto, same_class_mix=False),
        SAME_MIX: partial(methods.auto, same_class_mix=True),
    }
    work = [(task, number, compared) for task in tasks for number in range(len(task.splits))]
    answers = pd.concat(run_in_workers(jobs, _run_split, work))
    answers["setting"] = np.where(answers["seed"] == _WHOLE, "whole", "skewed")
    return pd.DataFrame(
        {"task": task, "setting": setting, **row}
        for (task, setting), part in answers.groupby(["task", "setting"], sort=False)
        for row in _scored(part, list(compared))
    )


def _run_split(task: Task, number: int, compared: Mapping[str, Method]) -> pd.DataFrame:
    train, test = task.splits[number]
    contexts = task.categories(train)
    test = np.random.default_rng(number).permutation(test)
    test_sets = {_WHOLE: test}
    for seed in SKEW_SEEDS:
        random = np.random.default_rng([seed, number])
        stays = with_fewer_classes(contexts[test], task.y[test], _KEPT_SHARE, random)
        test_sets[seed] = test[stays]
    rows = np.concatenate(list(test_sets.values()))
    shared = {
        "task": task.name,
        "seed": np.repeat(list(test_sets), [len(each) for each in test_sets.values()]),
        "unit": contexts[rows] if task.holds_out_contexts else rows,
    }
    with collect_warnings():
        X = task.X.assign(**{CONTEXT: contexts})
        X = NearestNeighborImputer(CONTEXT).fit(X.iloc[train]).transform(X)
        tests = [X.iloc[each] for each in test_sets.values()]
        return pd.concat(
            pd.DataFrame(shared | {"method": name, "pipeline": pipeline}).assign(
                is_right=np.concatenate(predictions) == task.y[rows]
            )
            for name, method in compared.items()
            for pipeline, predictions in method(X.iloc[train], task.y[train], tests).items()
        )


def _scored(answers: pd.DataFrame, names: list[str]) -> list[dict[str, object]]:
    """Accuracy as the mean over seeds, and its paired difference from the blind method's."""
    runs = dict(list(answers.groupby(["method", "pipeline"], sort=False)))
    first = next(iter(runs.values()))
    weights = 1 / first.groupby("seed")["seed"].transform("size").to_numpy()
    weights /= weights.sum()
    units = pd.factorize(first["unit"])[0]
    # A pipeline that could not run on some split has no score.
    hits = {
        key: run["is_right"].to_numpy(float) for key, run in runs.items() if len(run) == len(first)
    }

    def error(values: np.ndarray) -> float:
        return error_by_group(weights * (values - weights @ values), units)

    best = {
        name: max(own, key=lambda key: weights @ hits[key])
        for name in names
        if (own := [key for key in hits if key[0] == name])
    }
    return [
        {
            "method": name,
            "pipeline": key[1],
            "accuracy": weights @ hits[key],
            "error": error(hits[key]),
            "gain": weights @ (hits[key] - hits[best[BLIND]]),
            "gain_error": error(hits[key] - hits[best[BLIND]]),
        }
        for name, key in best.items()
    ]

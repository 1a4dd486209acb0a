"""One ablation, from a table and its options to the findings."""

import hashlib
import platform
from collections import defaultdict
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd

import ctxnorm
from ctxnorm.evaluation.judging.auto_row import add_auto_row
from ctxnorm.evaluation.judging.controls import AUTO, NONE, is_control
from ctxnorm.evaluation.judging.findings import FORMAT_VERSION, Findings
from ctxnorm.evaluation.judging.notes import Caveats, advice_on_power, basis_of_verdict
from ctxnorm.evaluation.judging.profiles import feature_profiles
from ctxnorm.evaluation.judging.summary import compare_variants, score_table, strategy_effects
from ctxnorm.evaluation.judging.verdict import judge
from ctxnorm.evaluation.running.engine import Outcome, run_grid
from ctxnorm.evaluation.running.grid import Grid
from ctxnorm.evaluation.setup.cautions import warn_of_pitfalls
from ctxnorm.evaluation.setup.limits import check_size
from ctxnorm.evaluation.setup.options import Options, Running
from ctxnorm.evaluation.setup.roles import Problem, define_problem
from ctxnorm.evaluation.setup.splits import Split, make_splits
from ctxnorm.messages import collect_warnings, warn
from ctxnorm.statistics.paired_tests import Design
from ctxnorm.strategies.checks import find_faults

_LIBRARIES = ("numpy", "pandas", "scipy", "scikit-learn", "statsmodels")

#: By (classifier, variant): the predicted class of every test row, one row for each seed.
Predicted = dict[tuple[str, str], np.ndarray]


def run_ablation(frame: pd.DataFrame, options: Options, running: Running) -> tuple[Findings, Grid]:
    with collect_warnings() as warnings:
        problem = define_problem(frame, options)
        grid = Grid(problem, options)
        check_size(problem, expands="expand" in grid.strategies)
        splits = make_splits(problem, options)
        trusts_mix = any(grid.estimators[name].assumes_class_mix for name in grid.strategies)
        warn_of_pitfalls(problem, splits, trusts_mix=trusts_mix)
        for name, plugin in grid.plugins.items():
            for fault in find_faults(plugin):
                warn(f"On made-up tables, check_strategy finds a fault in {name!r}: {fault}")
    # Before the work, so that the user can stop and mend the call.
    for message in warnings.values():
        warn(message)
    outcomes = run_grid(problem, grid, splits, running)
    for outcome in outcomes:
        for topic, message in outcome.warnings.items():
            if topic not in warnings:
                warnings[topic] = message
                warn(message)
    return _findings(problem, grid, splits, outcomes, list(warnings.values())), grid


def _findings(
    problem: Problem, grid: Grid, splits: list[Split], outcomes: list[Outcome], warnings: list[str]
) -> Findings:
    options, strategies = grid.options, list(grid.strategies)
    classes, class_codes = np.unique(problem.y, return_inverse=True)
    tested = np.concatenate([split.test for split in splits])
    design = Design(
        rows=tested,
        splits=np.repeat(np.arange(len(splits)), [len(split.test) for split in splits]),
        classes=class_codes[tested],
        groups=None if problem.groups is None else problem.groups.codes[tested],
        test_to_train=len(tested) / sum(len(split.train) for split in splits),
        balanced=options.scoring == "balanced_accuracy",
        seed=options.seed,
    )
    predicted = _gathered(outcomes, grid)
    hits = {key: codes == class_codes[tested] for key, codes in predicted.items()}
    caveats = Caveats(problem, grid, splits, outcomes)
    idle = caveats.idle_variants()
    tests = compare_variants(hits, design, idle)
    table = score_table(hits, design, class_codes[tested], tests, {})
    table["note"] = list(map(caveats.note, table["classifier"], table["variant"]))
    family = [name for name in grid.variants if name not in (NONE, *idle) and not is_control(name)]
    verdict_test = design.tests[0 if design.can_reach_alpha(len(family)) else 1]
    run = {
        "format_version": FORMAT_VERSION,
        "options": options.as_json(),
        "seed": int(options.seed),
        "data": _describe_data(problem, classes),
        "versions": _versions(),
        "design": {
            "strategies": strategies,
            "n_splits": len(splits),
            "n_test_groups": design.n_groups,
            "tests": list(design.tests),
            "verdict_test": verdict_test,
        },
        "notes": [
            basis_of_verdict(design.tests, verdict_test, design.n_groups),
            *advice_on_power(tests, len(splits)),
            *caveats.sentences(),
        ],
        "warnings": warnings,
    }
    acting = [name for name in strategies if name not in caveats.idle]
    in_order = sorted(outcomes, key=lambda outcome: outcome.split)
    auto_folds = [outcome.auto for outcome in in_order if outcome.auto is not None]
    if auto_folds:
        predicted[AUTO, AUTO] = np.concatenate([fold.predicted for fold in auto_folds])[None]
    findings = Findings(
        table=table,
        tests=tests,
        effects=strategy_effects(hits, design, acting),
        verdicts=judge(
            table,
            tests,
            strategies=strategies,
            idle=caveats.idle,
            test=verdict_test,
            scoring=options.scoring,
        ),
        predictions=_prediction_table(problem, grid, predicted, tested, design.splits),
        weights=_mean_weights(outcomes, grid),
        profiles=feature_profiles(problem, grid),
        run=run,
    )
    if grid.auto is not None:
        add_auto_row(findings, auto_folds, grid.auto, hits, design, class_codes[tested])
    return findings


def _gathered(outcomes: list[Outcome], grid: Grid) -> Predicted:
    by_variant = defaultdict(list)
    for outcome in sorted(outcomes, key=lambda outcome: outcome.split):
        by_variant[outcome.variant].append(outcome.predicted)
    return {
        (classifier, variant): np.array(
            [
                np.concatenate([split[classifier, seed] for split in by_variant[variant]])
                for seed in grid.seeds(classifier)
            ]
        )
        for classifier in grid.classifiers
        for variant in grid.variants
    }


def _prediction_table(
    problem: Problem, grid: Grid, predicted: Predicted, tested: np.ndarray, splits: np.ndarray
) -> pd.DataFrame:
    runs = [(*key, seed) for key in predicted for seed in grid.seeds(key[0])]
    classes, class_codes = np.unique(problem.y, return_inverse=True)
    rows = np.tile(tested, len(runs))
    keys = pd.DataFrame(runs, columns=["classifier", "variant", "seed"])
    no_group = pd.Categorical.from_codes(np.zeros(len(rows), dtype=np.int8), [""])

    def labels(codes: np.ndarray) -> Any:
        return pd.Index(classes).array.take(codes)

    return (
        keys.iloc[np.repeat(np.arange(len(runs)), len(tested))]
        .reset_index(drop=True)
        .assign(
            fold=np.tile(splits + 1, len(runs)),
            row=problem.frame.index.to_numpy()[rows],
            context=problem.contexts[rows],
            group=no_group if problem.groups is None else problem.groups[rows],
            true=labels(class_codes[rows]),
            predicted=labels(np.concatenate(list(predicted.values()), axis=None)),
        )
    )


def _mean_weights(outcomes: list[Outcome], grid: Grid) -> pd.DataFrame:
    place = {variant: at for at, variant in enumerate(grid.tasks)}
    weights = {
        (outcome.variant, outcome.split): outcome.weights
        for outcome in sorted(outcomes, key=lambda outcome: place[outcome.variant])
        if outcome.weights is not None
    }
    stacked = pd.concat(weights, names=["variant", "split", "feature"])
    by_feature = stacked.groupby(["variant", "feature"], sort=False)
    return by_feature.agg(weight="mean", weight_sd="std").reset_index()


def _describe_data(problem: Problem, classes: np.ndarray) -> dict[str, Any]:
    roles = problem.roles
    used = [roles.target, *roles.carried, *roles.features, *roles.group]
    used = list(dict.fromkeys(used if roles.split is None else [*used, roles.split]))
    row_hashes = pd.util.hash_pandas_object(problem.frame[used], index=False).to_numpy()
    return {
        "sha256": hashlib.sha256(repr(used).encode() + row_hashes.tobytes()).hexdigest(),
        "rows": len(problem.frame),
        "target": roles.target,
        "classes": classes.tolist(),
        "context": roles.context,
        "n_contexts": len(problem.contexts.categories),
        "expand": roles.expand,
        "features": roles.features,
    }


def _versions() -> dict[str, str]:
    versions = {"ctxnorm": ctxnorm.__version__, "python": platform.python_version()}
    return versions | {name: version(name) for name in _LIBRARIES}

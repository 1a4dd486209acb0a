"""Auto beside its peers: accuracy, the truth of its probabilities, and its prediction sets.

The tables, splits and methods are those of suites/accuracy.toml, read as `ctxnorm compare` reads
them. Each fit's answers are kept in the folder of --store, so only what is missing there runs:
after changing a method or a table's splits, delete their files. A table whose file is not in
--data is passed over. With --save, the scores of docs/accuracy.md go to results/accuracy.
"""

import argparse
import re
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from scipy.stats import t as student
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, StratifiedKFold

from ctxnorm.engine.methods import MethodPlan
from ctxnorm.engine.running import _units
from ctxnorm.jobs.compare.loading import WHOLE, LoadedTable, load_table, with_settings
from ctxnorm.jobs.compare.suite import Entry, read_suite

ROOT = Path(__file__).resolve().parents[1]
SUITE, OUT = ROOT / "experiments" / "suites" / "accuracy.toml", ROOT / "results" / "accuracy"
AUTO = "auto"
BLIND = ["logistic", "LDA", "SVM", "SVM, C=10", "boosting"]
SIMPLE = [*BLIND, "z, logistic", "z, SVM", "z, SVM, C=10", "z, boosting"]
#: No method was designed on these, and they were scored once.
SET_ASIDE = ["landmines", "MRI quality", "EEG", "wine"]
#: Boosting takes many minutes on its 800 features and ten classes.
LEFT_OUT = {"office": ["boosting", "z, boosting"]}
COVERAGE, SURE = 0.9, 0.99
_INNER_FOLDS, _LEAST_PROBABILITY = 3, 1e-15
_TEST_SET = ["table", "class_mix"]


class Answers(NamedTuple):
    """For test rows. A method without probabilities, or without sets, has NaN for them."""

    labels: np.ndarray
    probabilities: np.ndarray
    sets: np.ndarray


def has_new_contexts(table: LoadedTable) -> bool:
    contexts, split = table.problem.contexts.codes, table.splits[0]
    return not np.isin(contexts[split.test], contexts[split.train]).any()


def answer(table: LoadedTable, method: Entry, number: int) -> Answers:
    """Fit on one split, and answer each of its test sets in a call of its own."""
    loaded = method.method()
    plan = MethodPlan(loaded, *with_settings(table, **loaded.settings))
    (classifier, variant), problem = plan.keys[0], plan.problem
    pipeline, train = plan.pipeline(variant, classifier), table.splits[number].train
    steps, model, y = pipeline[:-1], pipeline[-1], problem.y[train]
    X = steps.fit_transform(problem.inputs.iloc[train], y)
    units = _units(problem) if method.name == AUTO else {}
    model.fit(X, y, **{name: own[train] for name, own in units.items()})
    n_classes = len(problem.classes)
    if method.name in BLIND:
        scale, shifts = calibration(model, X, y, _inner_folds(table, train), problem.classes)

    parts = []
    for rows in (rows for sets in table.test_sets.values() for rows in sets[number]):
        test = steps.transform(problem.inputs.iloc[rows])
        probabilities, sets = np.full((2, len(rows), n_classes), np.nan)
        if method.name == AUTO:
            known = np.searchsorted(problem.classes, model.classes_)
            probabilities[:], sets[:] = 0, 0
            probabilities[:, known] = model.predict_proba(test)
            sets[:, known] = model.predict_set(test, coverage=COVERAGE)
            labels = probabilities.argmax(axis=1)
        else:
            labels = np.searchsorted(problem.classes, model.predict(test))
        if method.name in BLIND:
            probabilities = softmax(scale * _scores(model, test, problem.classes) + shifts, axis=1)
        parts.append((labels, probabilities, sets))
    return Answers(*map(np.concatenate, zip(*parts, strict=True)))


def _inner_folds(table: LoadedTable, train: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """They hold out contexts if the test does, and if training has enough."""
    contexts = table.problem.contexts.codes[train]
    if has_new_contexts(table) and len(np.unique(contexts)) >= _INNER_FOLDS:
        return list(GroupKFold(_INNER_FOLDS).split(train, groups=contexts))
    folds = StratifiedKFold(_INNER_FOLDS, shuffle=True, random_state=0)
    return list(folds.split(train, table.problem.y[train]))


def _scores(model: Any, X: Any, classes: np.ndarray) -> np.ndarray:
    """Log-probabilities or decision values. A class that it never saw gets a row's lowest."""
    if hasattr(model, "predict_proba"):
        own = np.log(np.maximum(model.predict_proba(X), _LEAST_PROBABILITY))
    else:
        own = model.decision_function(X)
        own = np.column_stack([-own, own]) if own.ndim == 1 else own
    scores = np.repeat(own.min(axis=1, keepdims=True), len(classes), axis=1)
    scores[:, np.searchsorted(classes, model.classes_)] = own
    return scores


def calibration(
    model: Any, X: pd.DataFrame, y: np.ndarray, folds: Sequence[Any], classes: np.ndarray
) -> tuple[float, np.ndarray]:
    """A temperature and a shift for each class, fitted by log loss on held-out rows."""
    scores = np.empty((len(y), len(classes)))
    for train, test in folds:
        scores[test] = _scores(clone(model).fit(X.iloc[train], y[train]), X.iloc[test], classes)
    truth = np.arange(len(y)), np.searchsorted(classes, y)

    def loss(values: np.ndarray) -> float:
        logs = log_softmax(values[0] * scores + values[1:], axis=1)
        return float(-logs[truth].sum() + values[1:] @ values[1:] / 2) / len(y)

    bounds = [(0, None), *[(None, None)] * len(classes)]
    best = minimize(loss, np.append(1.0, np.zeros(len(classes))), bounds=bounds).x
    return best[0], best[1:]


def kept_answers(table: LoadedTable, method: Entry, store: Path | None) -> list[Answers]:
    """For each split, from the store if they are there."""
    found = []
    for number in range(len(table.splits)):
        name = re.sub(r"\W+", "-", f"{method.name} on {table.name} {number}")
        path = None if store is None else store / f"{name}.npz"
        if path is not None and path.exists():
            found.append(Answers(**np.load(path)))
            continue
        with warnings.catch_warnings(action="ignore"):
            found.append(answer(table, method, number))
        if path is not None:
            path.parent.mkdir(parents=True, exist_ok=True)
            np.savez_compressed(path.with_suffix(".part.npz"), **found[-1]._asdict())
            path.with_suffix(".part.npz").replace(path)
    return found


def terms(answers: Answers, truth: np.ndarray) -> pd.DataFrame:
    """What each row adds to each measure."""
    cells, confidence = (np.arange(len(truth)), truth), answers.probabilities.max(axis=1)
    is_wrong = answers.probabilities.argmax(axis=1) != truth
    return pd.DataFrame(
        {
            "accuracy": (answers.labels == truth).astype(float),
            "confidence": confidence,
            "sure_and_wrong": np.where(
                np.isnan(confidence), np.nan, is_wrong & (confidence > SURE)
            ),
            "log_loss": -np.log(np.maximum(answers.probabilities[cells], _LEAST_PROBABILITY)),
            "coverage": answers.sets[cells],
            "set_size": answers.sets.sum(axis=1),
        }
    )


def half_width(differences: pd.Series, units: np.ndarray) -> float:
    """Of a 95% interval for the mean over rows, where only the units are independent."""
    sums = (differences - differences.mean()).groupby(units).sum()
    variance = len(sums) / (len(sums) - 1) * (sums**2).sum() / len(differences) ** 2
    return float(student.ppf(0.975, len(sums) - 1) * np.sqrt(variance))


def score(table: LoadedTable, answers: dict[str, list[Answers]]) -> list[dict[str, Any]]:
    """A row for each class mix and method. Auto's also has its margins over the best peers."""
    problem, found = table.problem, []
    for mix in table.test_sets:
        rows = np.concatenate([split.test for split in table.splits_of(mix)])
        truth = np.searchsorted(problem.classes, problem.y[rows])
        units = problem.contexts.codes[rows] if has_new_contexts(table) else rows
        own = {}
        for name, by_split in answers.items():
            parts = [[a[table.positions(mix, n)] for a in each] for n, each in enumerate(by_split)]
            own[name] = terms(Answers(*map(np.concatenate, zip(*parts, strict=True))), truth)
        means = pd.DataFrame({name: each.mean() for name, each in own.items()}).T
        for name, row in means.iterrows():
            found.append({"table": table.name, "class_mix": mix, "method": name, **row})
            if name != AUTO or own.keys().isdisjoint(BLIND):
                continue
            rivals = {
                "accuracy": means["accuracy"].reindex(SIMPLE if mix == WHOLE else BLIND).idxmax(),
                "log_loss": means["log_loss"].reindex(BLIND).idxmin(),
            }
            for measure, rival in rivals.items():
                differences = own[AUTO][measure] - own[rival][measure]
                found[-1] |= {
                    f"{measure}_rival": rival,
                    f"{measure}_margin": differences.mean(),
                    f"{measure}_error": half_width(differences, units),
                }
    return found


def mean_ranks(scores: pd.DataFrame) -> pd.Series:
    """By accuracy among auto and the simple peers, on the test sets that all of them have."""
    accuracy = scores.pivot(index=_TEST_SET, columns="method", values="accuracy")[[AUTO, *SIMPLE]]
    return accuracy.dropna().round(10).rank(axis=1, ascending=False).mean().sort_values()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, metavar="DIR")
    parser.add_argument("--store", type=Path, default=ROOT / "build" / "accuracy", metavar="DIR")
    parser.add_argument("--tables", nargs="+", default=[""], help="only names that start so")
    parser.add_argument("--methods", nargs="+", help="only these")
    parser.add_argument("--trial", action="store_true", help="fit auto anew, and do not keep it")
    parser.add_argument("--save", action="store_true")
    given = parser.parse_args()

    suite, rows = read_suite(SUITE, given.data), []
    wanted = given.methods or ([AUTO, *SIMPLE] if given.trial else [m.name for m in suite.methods])
    for entry in suite.tables:
        is_there = "file" not in entry.keys or (entry.folder / entry.keys["file"]).exists()
        if not (is_there and entry.name.startswith(tuple(given.tables))):
            continue
        started = time.process_time()
        table = load_table(entry)
        answers = {
            each.name: kept_answers(
                table, each, None if given.trial and each.name == AUTO else given.store
            )
            for each in suite.methods
            if each.name in wanted and each.name not in LEFT_OUT.get(entry.name, ())
        }
        rows += score(table, answers)
        print(f"{entry.name}: {time.process_time() - started:.0f} s", flush=True)
    scores = pd.DataFrame(rows)
    shown = scores[scores["method"] == AUTO].drop(columns="method") if AUTO in wanted else scores
    print(shown.round(3).to_string(index=False))
    if given.save:
        OUT.mkdir(exist_ok=True)
        scores.round(5).to_csv(OUT / "scores.csv", index=False, lineterminator="\n")


if __name__ == "__main__":
    main()

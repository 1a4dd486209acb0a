"""What release 0.1.0 offered as `ctxnorm.studies.benchmark`, for programs that import it.

Nothing in the package uses it: the accuracy benchmark is a suite for `ctxnorm compare`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, LeaveOneGroupOut, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from ctxnorm import datasets
from ctxnorm.auto.classifier import AutoContextClassifier
from ctxnorm.auto.learners import LEARNERS
from ctxnorm.context import equal_count_edges
from ctxnorm.evaluation.running.workers import run_in_workers
from ctxnorm.messages import collect_warnings
from ctxnorm.report import style
from ctxnorm.statistics.splitters import Split, with_fewer_classes
from ctxnorm.statistics.standard_errors import error_by_group
from ctxnorm.strategies.imputer import NearestNeighborImputer
from ctxnorm.strategies.normalizer import ContextualNormalizer
from ctxnorm.strategies.weighter import ContextualWeighter
from ctxnorm.tables import Reading, read_table

#: The name that every task gives its context column.
CONTEXT = "context"
SOURCES = {
    "hillenbrand": "h95 in the R package phonTools (Hillenbrand, Getty, Clark and Wheeler, 1995), "
    "with the columns speaker, vowel, dur, f0, f1, f2 and f3",
    "heart": "UCI data set 45 (Janosi, Steinbrunn, Pfisterer and Detrano), the four hospitals "
    "joined, with the columns site, disease and numeric features",
    "mice": "UCI data set 342 (Higuera, Gardiner and Cios, 2015), with the columns mouse, class "
    "and the proteins",
}
_FOLDS = 5
_SEED = 0
_FORMANTS = ["f0", "f1", "f2", "f3"]
_MEASURES = ["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"]


@dataclass(frozen=True)
class Task:
    name: str
    X: pd.DataFrame
    y: np.ndarray
    splits: Sequence[tuple[np.ndarray, np.ndarray]]
    holds_out_contexts: bool
    bins: int | None = None

    def categories(self, train: np.ndarray) -> np.ndarray:
        """Every row's context as a code. Intervals come from the training rows."""
        values = self.X[CONTEXT].to_numpy()
        if self.bins is None:
            return pd.factorize(values, sort=True)[0]
        return np.searchsorted(equal_count_edges(values[train], self.bins), values)


def load_tasks(paths: dict[str, Path]) -> list[Task]:
    """The bundled tables, and those of `SOURCES` that have a path."""
    vowel, penguins = datasets.load_vowel(), datasets.load_penguins().dropna(subset=_MEASURES)
    is_test = (vowel.pop("split") == "test").to_numpy()
    X, y = _columns(vowel.drop(columns="sex"), "speaker", "vowel")
    speakers = datasets.load_peterson_barney()
    patients = datasets.load_hepatitis().drop(columns="sex")
    sexed = penguins.dropna(subset="sex")
    tasks = [
        Task("vowel, 7 test speakers", X, y, [Split.testing(is_test)], True),
        _by_contexts("vowel, each of 15 speakers", X, y, singly=True),
        _by_contexts("Peterson-Barney", *_columns(speakers, "speaker", "vowel", _FORMANTS)),
        _by_rows("hepatitis by age", *_columns(patients, "age", "class"), bins=5),
        _by_rows("penguins by sex", *_columns(sexed, "sex", "species", _MEASURES)),
        _by_rows("penguins by island", *_columns(penguins, "island", "species", _MEASURES)),
    ]
    if "hillenbrand" in paths:
        columns = _read(paths["hillenbrand"], "speaker", "vowel", ["dur", *_FORMANTS])
        tasks.append(_by_contexts("Hillenbrand", *columns))
    if "heart" in paths:
        columns = _read(paths["heart"], "site", "disease")
        tasks.append(_by_rows("heart, known sites", *columns))
        tasks.append(_by_contexts("heart, new sites", *columns, singly=True))
    if "mice" in paths:
        tasks.append(_by_contexts("mice", *_read(paths["mice"], "mouse", "class")))
    return tasks


def _read(
    path: Path, context: str, target: str, features: list[str] | None = None
) -> tuple[pd.DataFrame, np.ndarray]:
    frame = read_table(path, Reading(), labels=[context, target])
    frame = frame.rename(columns=str.casefold)
    if missing := [name for name in [context, target, *(features or [])] if name not in frame]:
        raise ValueError(f"{str(path)!r} lacks the column {missing[0]!r}.")
    return _columns(frame, context, target, features)


def _columns(
    frame: pd.DataFrame, context: str, target: str, features: list[str] | None = None
) -> tuple[pd.DataFrame, np.ndarray]:
    X = frame[features or frame.columns.drop([context, target])].astype(np.float64)
    X = X.assign(**{CONTEXT: frame[context]}).reset_index(drop=True)
    return X, pd.factorize(frame[target], sort=True)[0]


def _by_contexts(name: str, X: pd.DataFrame, y: np.ndarray, *, singly: bool = False) -> Task:
    folds = LeaveOneGroupOut() if singly else GroupKFold(_FOLDS, shuffle=True, random_state=_SEED)
    return Task(name, X, y, list(folds.split(X, y, pd.factorize(X[CONTEXT], sort=True)[0])), True)


def _by_rows(name: str, X: pd.DataFrame, y: np.ndarray, bins: int | None = None) -> Task:
    folds = StratifiedKFold(_FOLDS, shuffle=True, random_state=_SEED)
    return Task(name, X, y, list(folds.split(X, y)), False, bins)


#: The predictions for each test set, by the name of the pipeline that made them.
Answers = dict[str, list[np.ndarray]]
#: Takes the training rows, their classes and the test sets.
Method = Callable[[pd.DataFrame, np.ndarray, list[pd.DataFrame]], Answers]

BLIND = "best context-blind"
DEFAULT = "auto"
SAME_MIX = "auto, same class mix"


def with_every_classifier(train: Any, y: np.ndarray, tests: list[Any], prefix: str = "") -> Answers:
    models = {name: clone(model).fit(np.asarray(train), y) for name, model in LEARNERS.items()}
    return {
        prefix + name: [model.predict(np.asarray(test)) for test in tests]
        for name, model in models.items()
    }


def context_blind(train: pd.DataFrame, y: np.ndarray, tests: list[pd.DataFrame]) -> Answers:
    train, *tests = (frame.drop(columns=CONTEXT) for frame in (train, *tests))
    answers: Answers = {}
    for name, steps in {
        "center": ContextualNormalizer(method="center"),
        "scale": ContextualNormalizer(),
        "scale+weight": make_pipeline(ContextualNormalizer(), ContextualWeighter()),
    }.items():
        fitted = steps.fit_transform(train, y)
        answers |= with_every_classifier(fitted, y, list(map(steps.transform, tests)), f"{name} > ")
    return answers


def three_strategies(train: pd.DataFrame, y: np.ndarray, tests: list[pd.DataFrame]) -> Answers:
    """Expansion is by the context itself, and is left out where all test contexts are new."""
    steps = make_pipeline(
        ContextualNormalizer(CONTEXT, unseen="estimate", keep_context=True),
        ContextualWeighter(CONTEXT),
    ).fit(train, y)
    sides = [steps.transform(frame).to_numpy() for frame in (train, *tests)]
    if tests[0][CONTEXT].isin(train[CONTEXT]).any():
        encoder = OneHotEncoder(sparse_output=False, handle_unknown="ignore").fit(train[[CONTEXT]])
        sides = [
            np.hstack([side, encoder.transform(frame[[CONTEXT]])])
            for side, frame in zip(sides, (train, *tests), strict=True)
        ]
    return with_every_classifier(sides[0], y, sides[1:])


def auto(
    train: pd.DataFrame, y: np.ndarray, tests: list[pd.DataFrame], *, same_class_mix: bool
) -> Answers:
    model = AutoContextClassifier(CONTEXT, same_class_mix=same_class_mix).fit(train, y)
    return {"chosen on the training rows": list(map(model.predict, tests))}


SKEW_SEEDS = range(5)
_KEPT_SHARE = 0.4
_WHOLE = -1


def run_benchmark(tasks: list[Task], peers: Mapping[str, Method], *, jobs: int = 1) -> pd.DataFrame:
    """A row for each task, setting (whole or skewed) and method.

    Where a method has several pipelines, it is given the one that is best on the test rows. That
    favours every method but ours.
    """
    compared = {
        BLIND: context_blind,
        "paper's three": three_strategies,
        **peers,
        DEFAULT: partial(auto, same_class_mix=False),
        SAME_MIX: partial(auto, same_class_mix=True),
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


_OURS = {DEFAULT: (style.BLUE, "o"), SAME_MIX: (style.VERMILION, "D")}
_OTHERS = [(style.GREY, "s"), (style.GREEN, "^"), (style.ORANGE, "v"), (style.PURPLE, "P")]
_TITLES = {"whole": "Whole contexts", "skewed": "Each test context keeps 40% of its classes"}


@style.styled()
def benchmark_figure(table: pd.DataFrame) -> Figure:
    """Each method's accuracy and standard error, against a line at the best context-blind one."""
    tasks = {task: place for place, task in enumerate(table["task"].unique())}
    names = [name for name in table["method"].unique() if name != BLIND]
    looks = dict(zip([name for name in names if name not in _OURS], _OTHERS, strict=False)) | _OURS
    figure = style.new_figure(9.5, 1.3 + 0.6 * len(tasks))
    panels = figure.subplots(1, 2, sharey=True)
    for axes, (setting, title) in zip(panels, _TITLES.items(), strict=True):
        scores = table[table["setting"] == setting].assign(place=table["task"].map(tasks))
        blind = scores[scores["method"] == BLIND]
        ends = blind["place"] - 0.45, blind["place"] + 0.45
        axes.vlines(100 * blind["accuracy"], *ends, color=style.BLACK, linewidth=1.2, label=BLIND)
        for name, shift in zip(names, np.linspace(-0.3, 0.3, len(names)), strict=True):
            own, (colour, marker) = scores[scores["method"] == name], looks[name]
            look = {"fmt": marker, "color": colour, "markersize": 4.5, "elinewidth": 0.8}
            axes.errorbar(
                100 * own["accuracy"],
                own["place"] + shift,
                xerr=100 * own["error"],
                label=name,
                **look,
            )
        for place in list(tasks.values())[::2]:
            axes.axhspan(place - 0.5, place + 0.5, color="#F3F3F3", zorder=0)
        axes.set(title=title, xlabel="accuracy in %, with one standard error", xlim=(0, 102))
        axes.grid(axis="x")
    panels[0].set_yticks(list(tasks.values()), list(tasks))
    panels[0].set_ylim(len(tasks) - 0.5, -0.5)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=6)
    return figure

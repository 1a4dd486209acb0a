"""The tables of the benchmark, and how each is split."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupKFold, LeaveOneGroupOut, StratifiedKFold

from ctxnorm import datasets
from ctxnorm.context import equal_count_edges
from ctxnorm.statistics.splitters import Split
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

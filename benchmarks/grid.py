"""The default ablation's grid in pandas and scikit-learn: predictions, but no tests or report."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import RepeatedStratifiedKFold
from sklearn.neighbors import KNeighborsClassifier

FOLDS = 5
Sides = tuple[pd.DataFrame, pd.DataFrame]


class Fitted(NamedTuple):
    """One variant on the first fold."""

    nearest: KNeighborsClassifier
    queries: pd.DataFrame
    linear_predictions: np.ndarray


def fit_all(path: Path) -> dict[str, Fitted]:
    """Everything but the search for neighbours, on every fold."""
    frame, first = pd.read_csv(path), {}
    folds = RepeatedStratifiedKFold(n_splits=FOLDS, n_repeats=1, random_state=0)
    for train, test in folds.split(frame, frame["y"]):
        y = frame["y"].iloc[train]
        for name, (X, queries) in _variants(frame.iloc[train], frame.iloc[test]):
            nearest = KNeighborsClassifier(1, metric="manhattan", n_jobs=-1).fit(X, y)
            linear = LinearRegression().fit(X, pd.get_dummies(y))
            first.setdefault(name, Fitted(nearest, queries, linear.predict(queries).argmax(axis=1)))
    return first


def predict(n_queries: int, fitted: dict[str, Fitted]) -> dict[tuple[str, str], np.ndarray]:
    """By classifier and variant, for the first test rows of the first fold."""
    predictions = {}
    for name, (nearest, queries, linear_predictions) in fitted.items():
        predictions["nn", name] = nearest.predict(queries[:n_queries])
        predictions["mlr", name] = linear_predictions[:n_queries]
    return predictions


def _variants(train: pd.DataFrame, test: pd.DataFrame) -> Iterator[tuple[str, Sides]]:
    y, sites = train["y"], (train["site"], test["site"])
    # A copy joins the columns into one block, on which pandas is far faster.
    raw = train.drop(columns=["site", "y"]).copy(), test.drop(columns=["site", "y"]).copy()
    normal = _normalized(raw, sites)
    for switches in product([False, True], repeat=3):
        sides = normal if switches[0] else raw
        sides = _weighted(sides, sites[0], y) if switches[1] else sides
        sides = _expanded(sides, sites) if switches[2] else sides
        yield "+".join(np.array(["normalize", "weight", "expand"])[list(switches)]) or "none", sides
    one = tuple(0 * site for site in sites)
    shuffled = tuple(site.sample(frac=1, random_state=0).set_axis(site.index) for site in sites)
    scaled = _normalized(raw, one)
    yield "control:global", scaled
    yield "control:global+weight", _weighted(scaled, one[0], y)
    yield "control:shuffled", _normalized(raw, shuffled)


def _normalized(sides: Sides, sites: tuple[pd.Series, ...]) -> Sides:
    groups = sides[0].groupby(sites[0])
    mean, deviation = groups.mean(), groups.std()
    train, test = (
        (side - mean.loc[site].to_numpy()) / deviation.loc[site].to_numpy()
        for side, site in zip(sides, sites, strict=True)
    )
    return train, test


def _weighted(sides: Sides, site: pd.Series, y: pd.Series) -> Sides:
    weights = sides[0].groupby(site).std().mean() / sides[0].groupby([site, y]).std().mean()
    return sides[0] * weights, sides[1] * weights


def _expanded(sides: Sides, sites: tuple[pd.Series, ...]) -> Sides:
    train, test = (
        side.join(
            pd.get_dummies(pd.Categorical(site, np.unique(sites[0])), "site", dtype=float).set_axis(
                side.index
            )
        )
        for side, site in zip(sides, sites, strict=True)
    )
    return train, test

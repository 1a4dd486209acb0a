"""Hepatitis under every reading of the protocol. Usage: python experiments/hepatitis_readings.py

The paper's five figures rest on choices that we have had to assume. `GRID` lists them, and each
combination is a reading. This scores the five published variants of nearest neighbour under each,
and writes readings.csv.gz and readings.png into results/hepatitis-readings, or a folder given.

A reading explains the paper if the five figures together could be its mean of ten splits, rounded:
a chi-squared test of their Mahalanobis distance gives p >= 0.05. The grid and this rule were fixed
before the first run. Nothing here chooses the reading that `ctxnorm reproduce` uses.

The steps are written again in NumPy, for all splits at once, since most readings are no settings
of `ablate` and some leak. The first choices in `GRID` give the counts of `ctxnorm reproduce`,
except that distances which differ only by rounding tie here. That changes one answer in 200 splits.
"""

import sys
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.spatial.distance import cdist
from scipy.stats import chi2
from sklearn.model_selection import ShuffleSplit, StratifiedShuffleSplit

from ctxnorm.datasets import load_hepatitis
from ctxnorm.jobs.reproduce.paper import HEPATITIS
from ctxnorm.report.style import BLACK, BLUE, DPI, ORANGE, VERMILION, WIDTH, new_figure, styled

RESULTS = Path(__file__).resolve().parents[1] / "results" / "hepatitis-readings"

#: The choices, with ours first.
GRID: dict[str, Sequence[Any]] = {
    # Of 155 patients: about two thirds, a half, and nine tenths.
    "training_rows": (100, 78, 140),
    "split": ("random", "stratified"),
    "gaps": (
        "nearest training row",
        "training mean",
        "training median",
        "nearest of all rows",
        "nearest of all rows, with the class",
        "mean of the class",
    ),
    # Whose rows give the intervals, means and deviations. "each side" normalizes the test rows by
    # themselves, as in the vowel study. The weights need classes, and only the last takes them
    # from all rows.
    "statistics": ("training rows", "all rows", "each side", "all rows, also the weights"),
    "intervals": ("equal counts", "equal widths"),
    # What divides a feature that is constant within an interval, as booleans often are.
    "no_spread": ("pooled deviation", "one"),
    "age": ("like the features", "raw", "standardized", "its interval"),
    "ties": ("vote", "first"),
}
NO_LEAK, TEST_ROWS, TEST_CLASSES = LEAKS = ("none", "unlabelled test rows", "test classes")
_LEAK_OF = {
    "nearest of all rows": TEST_ROWS,
    "all rows": TEST_ROWS,
    "each side": TEST_ROWS,
    "nearest of all rows, with the class": TEST_CLASSES,
    "mean of the class": TEST_CLASSES,
    "all rows, also the weights": TEST_CLASSES,
}
#: In percent, by variant.
PUBLISHED = {variant: 100 * share for (_, variant), share in HEPATITIS.published.items()}
N_SPLITS, PAPERS_SPLITS, N_INTERVALS, LEVEL = 200, 10, 5, 0.05
# Less than this is rounding, in a deviation or between two distances.
_ROUNDING = 1e-9
_LEAST_P = 1e-4


class Splits(NamedTuple):
    """The patients once for each split, training rows first: arrays of (splits, rows, ...)."""

    X: np.ndarray
    age: np.ndarray
    dies: np.ndarray
    n_train: int


class Moments(NamedTuple):
    """Arrays of (splits, groups, features). The deviation of under two rows is 0."""

    count: np.ndarray
    mean: np.ndarray
    deviation: np.ndarray


def draw_splits(n_splits: int, n_train: int, kind: str) -> Splits:
    table = load_hepatitis()
    X = table.drop(columns=["age", "sex", "class"]).to_numpy(float)
    dies = (table["class"] == "die").to_numpy()
    splitter = ShuffleSplit if kind == "random" else StratifiedShuffleSplit
    pairs = splitter(n_splits, train_size=n_train, test_size=len(X) - n_train, random_state=0)
    rows = np.array([np.concatenate(pair) for pair in pairs.split(X, dies)])
    return Splits(X[rows], table["age"].to_numpy(float)[rows], dies[rows], n_train)


def fill_gaps(splits: Splits, how: str) -> np.ndarray:
    X, _, dies, n_train = splits
    if how.startswith("nearest"):
        n_donors = n_train if how == "nearest training row" else X.shape[1]
        tables = np.dstack([X, dies]) if how.endswith("with the class") else X
        return np.array([_from_nearest(table, n_donors)[:, : X.shape[2]] for table in tables])
    if how == "mean of the class":
        means = [np.nanmean(X[0][dies[0] == value], axis=0) for value in (False, True)]
        values = np.array(means)[dies.astype(int)]
    else:
        center = np.nanmean if how == "training mean" else np.nanmedian
        values = center(X[:, :n_train], axis=1, keepdims=True)
    return np.where(np.isnan(X), values, X)


def _from_nearest(table: np.ndarray, n_donors: int) -> np.ndarray:
    """By L1 over features scaled to [0, 1], with a gap as 1; ties give their lower median."""
    donors = table[:n_donors]
    span = np.nanmax(donors, axis=0) - np.nanmin(donors, axis=0)
    scaled = table / np.where(span > 0, span, np.inf)
    rows, columns = np.nonzero(np.isnan(table))
    gappy, places = np.unique(rows, return_inverse=True)
    differences = np.abs(scaled[gappy, None] - scaled[:n_donors])
    distances = np.where(np.isnan(differences), 1, differences).sum(axis=2)[places]
    offers = donors[:, columns].T
    distances[np.isnan(offers)] = np.inf
    is_nearest = distances <= distances.min(axis=1, keepdims=True) + _ROUNDING
    ordered = np.sort(np.where(is_nearest, offers, np.inf), axis=1)
    filled = table.copy()
    filled[rows, columns] = ordered[np.arange(len(rows)), (is_nearest.sum(axis=1) - 1) // 2]
    return filled


def age_intervals(age: np.ndarray, known: slice, kind: str) -> np.ndarray:
    """Each row's interval, with edges from the `known` rows. An age on an edge goes below it."""
    shares, ages = np.arange(1, N_INTERVALS) / N_INTERVALS, age[:, known]
    if kind == "equal counts":
        edges = np.quantile(ages, shares, axis=1).T
    else:
        edges = ages.min(axis=1)[:, None] + np.ptp(ages, axis=1)[:, None] * shares
    return (age[:, :, None] > edges[:, None, :]).sum(axis=2)


def moments(X: np.ndarray, groups: np.ndarray, n_groups: int) -> Moments:
    members = (groups[:, None, :] == np.arange(n_groups)[:, None]).astype(float)
    count = members.sum(axis=2, keepdims=True)
    mean = members @ X / np.maximum(count, 1)
    squares = members @ (X - _of_rows(mean, groups)) ** 2
    deviation = np.sqrt(squares / np.maximum(count - 1, 1))
    return Moments(count, mean, np.where(deviation > _ROUNDING, deviation, 0))


def _of_rows(by_group: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return by_group[np.arange(len(groups))[:, None], groups]


def normalized(X: np.ndarray, intervals: np.ndarray, known: slice, no_spread: str) -> np.ndarray:
    """By the statistics of the `known` rows. An interval with under two gets the mean of all."""
    own = moments(X[:, known], intervals[:, known], N_INTERVALS)
    center = np.where(own.count >= 2, own.mean, X[:, known].mean(axis=1, keepdims=True))
    spare: np.ndarray | float = 1.0
    if no_spread == "pooled deviation":
        freedom = np.where(own.deviation > 0, own.count - 1, 0)
        squares = (freedom * own.deviation**2).sum(axis=1, keepdims=True)
        pooled = np.sqrt(squares / np.maximum(freedom.sum(axis=1, keepdims=True), 1))
        overall = X[:, known].std(axis=1, ddof=1, keepdims=True)
        spare = np.where(pooled > 0, pooled, np.where(overall > _ROUNDING, overall, np.inf))
    scale = np.where(own.deviation > 0, own.deviation, spare)
    return (X - _of_rows(center, intervals)) / _of_rows(scale, intervals)


def weighted(X: np.ndarray, intervals: np.ndarray, dies: np.ndarray, known: slice) -> np.ndarray:
    """By inter-class over intra-class deviation, as in `ContextualWeighter`."""

    def mean_deviation(groups: np.ndarray, n_groups: int) -> np.ndarray:
        own = moments(X[:, known], groups[:, known], n_groups)
        return own.deviation.sum(axis=1) / (own.count >= 2).sum(axis=1)

    inter = mean_deviation(intervals, N_INTERVALS)
    intra = mean_deviation(2 * intervals + dies, 2 * N_INTERVALS)
    weights = inter / np.where(intra > 0, intra, np.inf)
    lead = 10 * np.maximum(weights.max(axis=1, keepdims=True), 1)
    return X * np.where((intra == 0) & (inter > 0), lead, weights)[:, None]


def distances(X: np.ndarray, n_train: int) -> np.ndarray:
    """L1, of shape (splits, test rows, training rows)."""
    return np.array([cdist(table[n_train:], table[:n_train], "cityblock") for table in X])


def accuracies(between: np.ndarray, splits: Splits) -> dict[str, np.ndarray]:
    """Each split's percent correct, by the rule for ties. A tied vote goes to the larger class."""
    train, test = splits.dies[:, : splits.n_train], splits.dies[:, splits.n_train :]
    is_nearest = between <= between.min(axis=2, keepdims=True) + _ROUNDING
    n_dying = np.count_nonzero(is_nearest & train[:, None], axis=2)
    answers = {
        "vote": 2 * n_dying > np.count_nonzero(is_nearest, axis=2),
        "first": np.take_along_axis(train, is_nearest.argmax(axis=2), axis=1),
    }
    return {rule: 100 * (dies == test).mean(axis=1) for rule, dies in answers.items()}


def scores(n_splits: int, grid: Mapping[str, Sequence[Any]]) -> Iterator[tuple[tuple, np.ndarray]]:
    """Each reading, with its percent correct of shape (splits, published variants)."""
    for n_train, kind in product(grid["training_rows"], grid["split"]):
        drawn = draw_splits(n_splits, n_train, kind)
        for gaps in grid["gaps"]:
            splits = drawn._replace(X=fill_gaps(drawn, gaps))
            for choices, percent in _scores_without_gaps(splits, grid):
                yield (n_train, kind, gaps, *choices), percent


def _scores_without_gaps(
    splits: Splits, grid: Mapping[str, Sequence[Any]]
) -> Iterator[tuple[tuple, np.ndarray]]:
    X, age, dies, n_train = splits
    train, test, everyone = slice(n_train), slice(n_train, None), slice(None)
    raw = distances(X, n_train)
    found = {"none": accuracies(raw, splits)}
    for statistics, kind in product(grid["statistics"], grid["intervals"]):
        known = everyone if statistics.startswith("all rows") else train
        labelled = everyone if statistics.endswith("the weights") else train
        intervals = age_intervals(age, known, kind)
        by_weight = distances(weighted(X, intervals, dies, labelled), n_train)
        found["weight"] = accuracies(by_weight, splits)
        ages = {
            "raw": age,
            "standardized": age / age[:, known].std(axis=1, ddof=1, keepdims=True),
            "its interval": intervals,
        }
        apart = {name: np.abs(v[:, test, None] - v[:, None, train]) for name, v in ages.items()}
        expanded = {name: accuracies(raw + more, splits) for name, more in apart.items()}
        for no_spread in grid["no_spread"]:
            Z = normalized(X, intervals, known, no_spread)
            if statistics == "each side":
                Z[:, test] = normalized(X, intervals, test, no_spread)[:, test]
            found["normalize"] = accuracies(distances(Z, n_train), splits)
            both = distances(weighted(Z, intervals, dies, labelled), n_train)
            with_all = {name: accuracies(both + more, splits) for name, more in apart.items()}
            for form, ties in product(grid["age"], grid["ties"]):
                is_alike = form == "like the features"
                found["expand"] = expanded["raw" if is_alike else form]
                found["normalize+weight+expand"] = with_all["standardized" if is_alike else form]
                percent = np.column_stack([found[variant][ties] for variant in PUBLISHED])
                yield (statistics, kind, no_spread, form, ties), percent


def agreement(percent: np.ndarray, published: Sequence[float]) -> float:
    """The p of the published figures together, as a rounded mean of ten of these splits."""
    # Our own mean is uncertain too, and rounding to whole points has a variance of a twelfth.
    covariance = np.cov(percent.T) * (1 / PAPERS_SPLITS + 1 / len(percent))
    covariance += np.eye(len(published)) / 12
    gap = np.subtract(published, percent.mean(axis=0))
    return float(chi2.sf(gap @ np.linalg.solve(covariance, gap), len(published)))


def leak_of(reading: Sequence[Any]) -> str:
    """The worst that any of its choices lets training see."""
    return max((_LEAK_OF.get(choice, NO_LEAK) for choice in reading), key=LEAKS.index)


def run(n_splits: int = N_SPLITS, grid: Mapping[str, Sequence[Any]] = GRID) -> pd.DataFrame:
    """A row for each reading: each variant's mean, the deviation of a mean of ten splits, and p."""
    rows = []
    for reading, percent in scores(n_splits, grid):
        spread = percent.std(axis=0, ddof=1) / np.sqrt(PAPERS_SPLITS)
        rows.append(
            dict(zip(grid, reading, strict=True))
            | {"leak": leak_of(reading)}
            | dict(zip(PUBLISHED, percent.mean(axis=0).round(3), strict=True))
            | {f"sd {name}": sd for name, sd in zip(PUBLISHED, spread.round(3), strict=True)}
            | {"p": float(f"{agreement(percent, list(PUBLISHED.values())):.3g}")}
        )
    return pd.DataFrame(rows)


def summary(readings: pd.DataFrame) -> list[dict[str, object]]:
    """The rows of a table: the paper, our reading, and the range of the means in each group."""

    def row(name: str, own: pd.DataFrame) -> dict[str, object]:
        ranges = {v: f"{own[v].min():.1f}-{own[v].max():.1f}" for v in PUBLISHED}
        n_explaining = (own["p"] >= LEVEL).sum()
        return {
            "readings": name,
            **ranges,
            "explain the paper": f"{n_explaining:,} of {len(own):,}",
        }

    ours, sound = readings.iloc[0], readings[readings["leak"] == NO_LEAK]
    rows: list[dict[str, object]] = [
        {"readings": "paper"} | {v: f"{percent:.0f}" for v, percent in PUBLISHED.items()},
        {"readings": "ours, with the deviation of a mean of ten splits"}
        | {v: f"{ours[v]:.1f} ± {ours[f'sd {v}']:.1f}" for v in PUBLISHED}
        | {"explain the paper": f"p = {ours['p']:.2f}"},
        row("**all without a leak**", sound),
    ]
    rows += [row(f"- with {n} training rows", own) for n, own in sound.groupby("training_rows")]
    rows += [row(f"- with gaps from the {how}", own) for how, own in sound.groupby("gaps")]
    return rows + [row(f"leak of {leak}", readings[readings["leak"] == leak]) for leak in LEAKS[1:]]


@styled()
def draw(readings: pd.DataFrame) -> Figure:
    """A panel for each published figure and one for p, all with the readings in one order."""
    # Each kind of leak gets the same width, since the fewest readings matter most.
    shares = readings.groupby("leak")["p"].rank(method="first", pct=True)
    places = readings["leak"].map(LEAKS.index) + 0.02 + 0.96 * shares
    ordered = readings.assign(p=readings["p"].clip(lower=_LEAST_P)).set_axis(places)
    ours = ordered.iloc[:1]
    figure = new_figure(WIDTH, 9.0)
    *panels, last = figure.subplots(len(PUBLISHED) + 1, sharex=True)
    line = {"color": BLACK, "linewidth": 1}
    for panel, column in zip([*panels, last], [*PUBLISHED, "p"], strict=True):
        for leak, colour in zip(LEAKS, (BLUE, ORANGE, VERMILION), strict=True):
            own = ordered[ordered["leak"] == leak]
            panel.scatter(own.index, own[column], s=1.5, color=colour, linewidths=0, zorder=2)
            if panel is not last:
                reach = 2 * own[f"sd {column}"]
                ends = own[column] - reach, own[column] + reach
                panel.vlines(
                    own.index, *ends, color=colour, alpha=0.25, linewidth=200 / len(own), zorder=1
                )
        panel.scatter(ours.index, ours[column], marker="D", facecolor="white", zorder=4, **line)
    for panel, (variant, figure_of_paper) in zip(panels, PUBLISHED.items(), strict=True):
        panel.axhline(figure_of_paper, zorder=3, **line)
        panel.set(title=f"{variant}: the paper has {figure_of_paper:.0f}%", ylabel="% correct")
    last.axhline(LEVEL, linestyle="--", **line)
    last.set(title=f"The five together: a reading explains them from p = {LEVEL}", ylabel="p")
    last.set(yscale="log", xlim=(0, len(LEAKS)))
    last.set_xlabel(f"readings, by what leaks and then by p (shown as at least {_LEAST_P:g})")
    sizes = readings["leak"].value_counts()
    names = [f"leak: {leak}\n{sizes[leak]:,} readings" for leak in LEAKS]
    last.set_xticks(np.arange(len(LEAKS)) + 0.5, names)
    figure.suptitle(
        "Hepatitis under every reading. A dot is a reading's mean, and its shade two deviations\n"
        "of a mean of ten splits. The line is the paper's figure, and the diamond our reading."
    )
    return figure


def save(readings: pd.DataFrame, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    packing = {"method": "gzip", "mtime": 0}
    readings.to_csv(
        folder / "readings.csv.gz", index=False, lineterminator="\n", compression=packing
    )
    with styled():
        draw(readings).savefig(folder / "readings.png", dpi=DPI)


if __name__ == "__main__":
    table = run()
    save(table, Path(sys.argv[1]) if len(sys.argv) > 1 else RESULTS)
    print(pd.DataFrame(summary(table)).fillna("").to_string(index=False))

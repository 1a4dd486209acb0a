"""How often the verdict is right, on simulated tables whose truth is known.

Every run is one call of `ablate`, by default with the paper's three strategies, nn and mlr.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.tree import DecisionTreeClassifier

import ctxnorm
from ctxnorm.core.messages import collect_warnings

RESULTS = Path(__file__).resolve().parents[1] / "results"
SITES = 6


class Absolute(ctxnorm.ContextualTransformer):
    """Changes the features, and makes no use of the context."""

    def transform_context(self, X, estimate):
        return np.abs(X)


def table(
    random: np.random.Generator,
    rows: int = 600,
    features: int = 5,
    *,
    useful: int = 5,
    signal: float = 0.8,
    sites: int = SITES,
    shares: float | np.ndarray = 0.5,
    shift: float = 0.0,
) -> pd.DataFrame:
    """Normal features. The class moves the `useful` ones, and the site shifts them all alike."""
    site = random.integers(sites, size=rows)
    y = (random.random(rows) < np.broadcast_to(shares, sites)[site]).astype(int)
    X = random.normal(size=(rows, features))
    X[:, :useful] += signal * y[:, None]
    X += shift * np.linspace(-1, 1, sites)[site, None]
    return pd.DataFrame(X).add_prefix("x").assign(site=site, y=y)


def copied(random: np.random.Generator) -> pd.DataFrame:
    return pd.concat([table(random, 200)] * 3, ignore_index=True)


def grouped(random: np.random.Generator) -> pd.DataFrame:
    """Thirty subjects of twenty similar rows. A subject has one class and one site."""
    subjects = table(random, 30, sites=3).rename_axis("subject").reset_index()
    rows = subjects.loc[subjects.index.repeat(20)].reset_index(drop=True)
    features = rows.filter(like="x").columns
    rows[features] += random.normal(0, 0.7, (len(rows), len(features)))
    return rows


def windows(random: np.random.Generator, overlap: int = 1) -> pd.DataFrame:
    """Eight sites of eight trials with a random class, and twenty windows of each trial.

    A window is 0.7 times its trial's values, plus noise that `overlap` windows in a row share.
    """
    trial = np.arange(64).repeat(20)
    noise = random.normal(size=(64, 19 + overlap, 5))
    noise = sum(noise[:, at : at + 20] for at in range(overlap)) / np.sqrt(overlap)
    X = 0.7 * random.normal(size=(64, 5))[trial] + noise.reshape(-1, 5)
    y = random.integers(2, size=64)[trial]
    return pd.DataFrame(X).add_prefix("x").assign(site=trial // 8, y=y)


def noise_twice(random: np.random.Generator) -> pd.DataFrame:
    return pd.concat([table(random, 120, useful=0)] * 2, ignore_index=True)


def symmetric(random: np.random.Generator) -> pd.DataFrame:
    """The class lies in the size of a feature, which only `Absolute` brings out."""
    frame = table(random, useful=0)
    return frame.assign(y=(frame["x0"].abs() + random.normal(0, 0.3, len(frame)) > 0.7).astype(int))


def numeric(random: np.random.Generator) -> pd.DataFrame:
    frame = table(random, useful=0)
    return frame.assign(y=frame["x0"] + frame["x1"] + random.normal(size=len(frame)))


class Scenario(NamedTuple):
    name: str
    make: Callable[[np.random.Generator], pd.DataFrame]
    options: dict[str, Any] | None = None
    #: The right verdict on normalizing, where the context matters.
    truth: str | None = None
    is_sorted: bool = False

    def by_class(self) -> "Scenario":
        """The very same tables, with their rows sorted by class."""
        return self._replace(is_sorted=True)

    @property
    def title(self) -> str:
        return self.name + ", sorted by class" * self.is_sorted


UNEQUAL = np.linspace(0.2, 0.8, SITES)
SHARES_ONLY = partial(table, useful=0, shares=UNEQUAL)
BALANCED = {"scoring": "balanced_accuracy"}
RANDOM_SITE = Scenario("random site, 600 rows", table)
WINDOWS = Scenario("windows of trials, random classes", windows)
SITE_MATTERS = [
    Scenario("a small shift by site", partial(table, shift=0.39), truth="helped"),
    Scenario("a large shift by site", partial(table, shift=0.78), truth="helped"),
    Scenario(
        "class shares differ", partial(table, shares=np.linspace(0.1, 0.9, SITES)), truth="hurt"
    ),
]
SCENARIOS = [
    Scenario("random site, 60 rows", partial(table, rows=60)),
    RANDOM_SITE,
    RANDOM_SITE.by_class(),
    Scenario("random site, 5,000 rows", partial(table, rows=5000)),
    Scenario("constant site", partial(table, sites=1)),
    Scenario("noise features", partial(table, useful=0)),
    Scenario("noise features, class shares differ", SHARES_ONLY),
    Scenario("the same, a baseline, balanced accuracy", SHARES_ONLY, {"baseline": 0, **BALANCED}),
    Scenario(
        "1 useful feature of 20, 2,000 rows",
        partial(table, rows=2000, features=20, useful=1, signal=2),
    ),
    Scenario("200 features, 60 rows", partial(table, rows=60, features=200, useful=20)),
    Scenario("a class of 4%, balanced accuracy", partial(table, shares=0.04), BALANCED),
    Scenario(
        "a class of 4%, ROC AUC",
        partial(table, shares=0.04),
        {"scoring": "roc_auc", "classifier": "mlr"},
    ),
    Scenario(
        "logistic regression, log loss", table, {"scoring": "log_loss", "classifier": "logistic"}
    ),
    Scenario("every row three times", copied),
    Scenario("120 rows of noise, written twice", noise_twice),
    WINDOWS,
    WINDOWS.by_class(),
    Scenario("overlapping windows of trials", partial(windows, overlap=5)),
    Scenario("30 groups of 20 rows", grouped, {"group": "subject"}),
    Scenario("6 sites held out", table, {"holdout_contexts": True}),
    Scenario("a decision tree", table, {"classifier": DecisionTreeClassifier()}),
    Scenario("a plug-in that ignores the site", symmetric, {"strategy": ["none", Absolute]}),
    Scenario("a numeric outcome", numeric),
    Scenario("3 repeats, 200 rows", partial(table, rows=200), {"repeats": 3}),
    *SITE_MATTERS,
    *(scenario.by_class() for scenario in SITE_MATTERS),
]


def run_once(scenario: Scenario, seed: int) -> pd.DataFrame:
    """The verdicts of one run, with the first sentence's as the variant "answer"."""
    frame = scenario.make(np.random.default_rng([seed, *scenario.name.encode()]))
    if scenario.is_sorted:
        frame = frame.sort_values("y", kind="stable")
    with collect_warnings():
        result = ctxnorm.ablate(
            frame, target="y", context="site", seed=seed, **scenario.options or {}
        )
    answer = {"classifier": "all", "variant": "answer", "verdict": result.run["answer"]["verdict"]}
    verdicts = result.verdicts[["classifier", "variant", "verdict", "gain"]]
    return pd.concat([verdicts, pd.DataFrame([answer])], ignore_index=True)


def rates(scenario: Scenario, seeds: range, jobs: int = 1) -> pd.DataFrame:
    """For each classifier and variant: its mean gain over its twin, and each verdict's share."""
    runs = pd.concat(Parallel(jobs)(delayed(run_once)(scenario, seed) for seed in seeds))
    shares = {name: runs["verdict"] == name for name in ("helped", "hurt", "context alone")}
    by_row = runs.assign(**shares).groupby(["classifier", "variant"], sort=False)
    summary = by_row[["gain", *shares]].mean().round(4).reset_index()
    return summary.assign(scenario=scenario.title, truth=scenario.truth, runs=len(seeds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200, metavar="N", help="for each scenario")
    parser.add_argument("--first-seed", type=int, default=0, metavar="N")
    parser.add_argument(
        "--only", default="", metavar="TEXT", help="scenarios with this in their name"
    )
    parser.add_argument("--jobs", type=int, default=-1, metavar="N")
    parser.add_argument("--out", type=Path, default=RESULTS / "calibration.csv", metavar="FILE")
    arguments = parser.parse_args()
    seeds, parts = range(arguments.first_seed, arguments.first_seed + arguments.runs), []
    for scenario in (each for each in SCENARIOS if arguments.only in each.title):
        parts.append(rates(scenario, seeds, arguments.jobs))
        print(parts[-1].to_string(index=False), end="\n\n", flush=True)
        pd.concat(parts).to_csv(arguments.out, index=False, lineterminator="\n")


if __name__ == "__main__":
    main()

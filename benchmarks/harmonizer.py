"""Harmonizing with two covariates, beside neuroCombat and combatlearn."""

import contextlib
import io
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from combatlearn import ComBat
from neuroCombat import neuroCombat

from benchmarks.harness import Case, Contender
from ctxnorm import ContextualHarmonizer

_SLOW_CELLS = 10**7


def cases(quick: bool) -> Iterator[Case]:
    # The first has the shape of the bladder cancer arrays that come with R's sva.
    shapes = [(57, 22_283, 5), (2000, 2000, 50), (2000, 20_000, 50), (20_000, 2000, 50)]
    for rows, features, sites in shapes[: 1 if quick else None]:
        name = f"{rows:,} rows, {features:,} features, {sites} sites"
        yield Case(name, partial(_contenders, rows, features, sites), _agreement)


def _contenders(n_rows: int, n_features: int, n_sites: int) -> list[Contender]:
    random, site = np.random.default_rng(0), np.arange(n_rows) % n_sites
    known = pd.DataFrame(
        {"site": site, "age": random.normal(40, 9, n_rows), "sex": random.integers(2, size=n_rows)}
    )
    values = random.normal(size=(n_rows, n_features))
    values *= random.uniform(0.5, 2, (n_sites, n_features))[site]
    values += random.normal(size=(n_sites, n_features))[site]
    values += np.outer(known["age"], random.normal(0, 0.05, n_features))
    features = pd.DataFrame(values).add_prefix("x")
    table = pd.concat([known, features], axis=1)

    def ours(_: None) -> pd.DataFrame:
        return ContextualHarmonizer("site", covariates=["age", "sex"]).fit_transform(table)

    def neuro(_: None) -> np.ndarray:
        with contextlib.redirect_stdout(io.StringIO()):
            return neuroCombat(values.T, known, "site", ["sex"], ["age"])["data"].T

    def learn(_: None) -> pd.DataFrame:
        kept = {"discrete_covariates": known[["sex"]], "continuous_covariates": known[["age"]]}
        return ComBat(known["site"], method="fortin", **kept).fit_transform(features)

    is_slow = values.size > _SLOW_CELLS
    return [
        Contender("ctxnorm", ours, least_agreement=0.999999),
        Contender("neuroCombat", neuro, least_agreement=0.999999, runs_once=is_slow),
        Contender("combatlearn", learn, least_agreement=0.999, runs_once=is_slow),
    ]


def _agreement(ours: pd.DataFrame, theirs: pd.DataFrame | np.ndarray) -> float:
    """The correlation, since combatlearn's estimates differ a little from neuroCombat's."""
    first, second = (pd.DataFrame(each).iloc[:, -100:].to_numpy() for each in (ours, theirs))
    return float(np.corrcoef(first.ravel(), second.ravel())[0, 1])

"""Tables with random classes, in which a row can still be recognised from others."""

import numpy as np
import pandas as pd


def _table(values, site):
    return pd.DataFrame(values).add_prefix("x").assign(site=site)


def copied(n_rows=120):
    """Noise from two sites, written twice."""
    random, twice = np.random.default_rng(0), np.tile(np.arange(n_rows), 2)
    X = _table(random.normal(size=(n_rows, 6)), np.arange(n_rows) % 2)
    return X.iloc[twice].reset_index(drop=True), random.integers(2, size=n_rows)[twice]


def windows(n_trials=48):
    """Ten consecutive windows of each trial, from two sites."""
    random, trial = np.random.default_rng(0), np.repeat(np.arange(n_trials), 10)
    values = random.normal(size=(n_trials, 12))[trial] + random.normal(0, 0.7, (len(trial), 12))
    return _table(values, 2 * trial // n_trials), random.integers(2, size=n_trials)[trial]

"""Strategies with `fit_arrays` or `transform_arrays`, of which array_hooks.pickle.gz holds fits.

The file was recorded by calling `record` under release 0.1.0, and is never changed.
"""

import copy
import gzip
import pickle
from pathlib import Path

import numpy as np
import pandas as pd

import ctxnorm as cn
from tests.released.cases import Center, Median, later, training

STORED = Path(__file__).with_name("array_hooks.pickle.gz")
COLUMNS = ["u", "site", "v"]


class CenterOnClassZero(Center):
    needs_labels = True

    def fit_arrays(self, X, context, y):
        super().fit_arrays(X[y == 0], context[y == 0], None)


class BothWays(Median):
    def fit_arrays(self, X, context, y):
        self.fit_reference(X, context, y)
        self.medians_ = pd.DataFrame(X).groupby(context).median().to_numpy()

    def transform_arrays(self, X, context):
        return X - self.medians_[context] + self.center_


class Squashed(cn.ContextualNormalizer):
    def transform_arrays(self, X, context):
        return np.tanh(super().transform_arrays(X, context))


class OnSquares(cn.ContextualNormalizer):
    def fit_arrays(self, X, context, y):
        super().fit_arrays(X**2, context, y)


class WeightsOfSquares(cn.ContextualWeighter):
    def fit_arrays(self, X, context, y):
        super().fit_arrays(X**2, context, y)


def answers(fitted):
    """As it is, once it has adapted to two new sites, and once it has met them in two updates."""
    rows = later()[COLUMNS]
    adapted = copy.deepcopy(fitted).adapt(rows[:42])
    updated = copy.deepcopy(fitted).update(rows[24:30]).update(rows[30:45])
    return [model.transform(rows).to_numpy().tolist() for model in (fitted, adapted, updated)]


def record():
    kinds = Center, CenterOnClassZero, BothWays, Squashed, OnSquares
    models = [kind("site", unseen=unseen) for kind in kinds for unseen in ("estimate", "global")]
    stored = {}
    for model in [*models, WeightsOfSquares("site", by_context=True)]:
        model.fit(training()[COLUMNS], training()["y"])
        stored[repr(model)] = pickle.dumps(model), answers(model)
    STORED.write_bytes(gzip.compress(pickle.dumps(stored), mtime=0))

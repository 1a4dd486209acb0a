"""What `update` gains in a new context, from a few labelled rows and from rows sent one at a time.

Usage: python experiments/streams.py FILE TARGET CONTEXT

The docs show it for the EMG table of experiments/suites/accuracy.toml, which says where that is
published: FILE gesture subject.
"""

import sys
import warnings
from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ctxnorm import AutoContextClassifier, ContextWarning

OUT = Path(__file__).resolve().parents[1] / "results" / "streams.csv"
LABELS_A_CLASS = (1, 2, 7)
WARM_UP = 50
# Only every so many rows are classified, since each takes a call of its own.
STEP = 8


def trials(
    model: AutoContextClassifier, X: pd.DataFrame, y: pd.Series
) -> Iterator[tuple[str, float, float, float]]:
    """In one context: the accuracy with `update`, in one call without it, and of labels alone."""
    in_one_call, features = model.predict(X) == y, X.drop(columns=model.context)
    streamed, asked, hits = deepcopy(model), range(WARM_UP, len(X), STEP), []
    for seen, at in zip([-1, *asked], asked, strict=False):
        hits.append(
            streamed.update(X.iloc[seen + 1 : at + 1]).predict(X.iloc[[at]])[0] == y.iloc[at]
        )
    name = f"no labels, single rows after the first {WARM_UP}"
    yield name, float(np.mean(hits)), in_one_call.iloc[asked].mean(), np.nan
    for count in LABELS_A_CLASS:
        given = y.groupby(y).cumcount() < count
        alone = make_pipeline(StandardScaler(), LogisticRegression()).fit(features[given], y[given])
        yield (
            f"labels for {count} of each class's rows",
            deepcopy(model).update(X[given], y[given]).score(X[~given], y[~given]),
            in_one_call[~given].mean(),
            alone.score(features[~given], y[~given]),
        )


def main(file: str, target: str, context: str) -> None:
    warnings.simplefilter("ignore", ContextWarning)
    warnings.filterwarnings("ignore", "The number of unique classes")
    X = pd.read_csv(file).sample(frac=1, random_state=0)
    y, lines = X.pop(target), []
    train, test = next(GroupKFold(3).split(X, y, X[context]))
    model = AutoContextClassifier(context).fit(X.iloc[train], y.iloc[train])
    for _, own in X.iloc[test].groupby(context):
        lines += trials(model, own, y[own.index])
    table = pd.DataFrame(lines, columns=["given", "update", "one_call", "labels_alone"])
    means = table.groupby("given", sort=False).mean().round(4)
    means.to_csv(OUT)
    print(means)


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])

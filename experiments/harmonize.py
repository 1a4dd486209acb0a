"""Does a correction remove the site and keep the age? Usage: harmonize.py FILE

FILE has the columns site, age and sex, then the features: the cortical thicknesses of the 1000
Functional Connectomes Project (Biswal et al. 2010) are not bundled. Writes results/harmonize.csv.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score
from sklearn.model_selection import GroupKFold, StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from ctxnorm import ContextualHarmonizer, ContextualNormalizer

KNOWN, FEWEST_ROWS = ["site", "age", "sex"], 20
CORRECTIONS = {
    "none": FunctionTransformer(),
    "z-score by site": ContextualNormalizer("site", passthrough=KNOWN, unseen="estimate"),
    "harmonizer": ContextualHarmonizer("site", covariates=KNOWN[1:], unseen="estimate", real=0),
}


def judged(table: pd.DataFrame, correction: Any, splits: list[Any]) -> dict[str, float]:
    sites, ages, guesses = [], [], []
    for train, test in ((table.iloc[first], table.iloc[second]) for first, second in splits):
        fitted = clone(correction).fit(train)
        X, later = (fitted.transform(rows)[table.columns[len(KNOWN) :]] for rows in (train, test))
        ridge = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-1, 4, 11)))
        guesses.append(ridge.fit(X, train["age"]).predict(later))
        ages.append(test["age"])
        trees = ExtraTreesClassifier(200, random_state=0)
        folds = StratifiedKFold(5, shuffle=True, random_state=0)
        sites += list(
            cross_val_score(trees, later, test["site"], cv=folds, scoring="balanced_accuracy")
        )
    return {"site": np.mean(sites), "age": r2_score(np.concatenate(ages), np.concatenate(guesses))}


def results(table: pd.DataFrame) -> Iterator[dict[str, Any]]:
    site = table["site"]
    designs = {
        "half of each site": StratifiedKFold(2, shuffle=True, random_state=0).split(table, site),
        "half of the sites": GroupKFold(2, shuffle=True, random_state=0).split(table, groups=site),
    }
    for design, splits in designs.items():
        splits = list(splits)
        chance = np.mean([1 / site.iloc[test].nunique() for _, test in splits])
        for name, correction in CORRECTIONS.items():
            row = {"fitted_on": design, "correction": name, "chance": chance}
            yield row | judged(table, correction, splits)


if __name__ == "__main__":
    rows = pd.read_csv(sys.argv[1]).groupby("site").filter(lambda site: len(site) >= FEWEST_ROWS)
    found = pd.DataFrame(results(rows))
    found.to_csv(
        Path(__file__).parents[1] / "results/harmonize.csv", index=False, float_format="%.4f"
    )
    print(found.round(3).to_string(index=False))

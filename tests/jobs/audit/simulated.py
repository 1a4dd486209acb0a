"""Sites whose ages differ, and corrections of them that owe nothing to the package."""

import numpy as np
import pandas as pd


def sites(*, shift=1.0, slope=0.5, gap=2.0, n_rows=200, n_features=12, seed=0):
    random = np.random.default_rng(seed)
    site = np.arange(n_rows) % 4
    age = gap * site + random.normal(size=n_rows)
    X = random.normal(size=(n_rows, n_features)) + shift * random.normal(size=(4, n_features))[site]
    X += slope * np.outer(age, random.normal(size=n_features))
    return pd.DataFrame(X).add_prefix("f").assign(site=np.array(list("abcd"))[site], age=age)


def features(frame):
    return frame.filter(regex=r"^f\d")


def z_scored(frame):
    by_site = features(frame).groupby(frame["site"])
    return (features(frame) - by_site.transform("mean")) / by_site.transform("std")


def keeping_age(frame, learns=slice(None)):
    dummies = pd.get_dummies(frame["site"]).to_numpy(float)
    design = np.column_stack([dummies, frame["age"]])
    fitted = np.linalg.lstsq(design[learns], features(frame).to_numpy()[learns])[0]
    return features(frame) - dummies @ fitted[:-1]


def entangled(gap=2.0):
    """Each site has correlations of its own. Ages tell the site, and touch no feature."""
    frame, random = sites(shift=0, slope=0, gap=gap), np.random.default_rng(1)
    signs = random.choice([-1, 1], size=(4, 12))[np.arange(200) % 4]
    frame.update(0.3 * features(frame) + signs * random.normal(size=(200, 1)))
    return frame


def repeated(frame, times, noise=0.3):
    """Each row as a subject, measured several times."""
    rows = frame.rename_axis("subject").reset_index().loc[np.repeat(frame.index, times)]
    rows = rows.reset_index(drop=True)
    rows.update(features(rows) + np.random.default_rng(1).normal(0, noise, features(rows).shape))
    return rows

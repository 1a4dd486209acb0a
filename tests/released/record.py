"""Record a release for the tests beside this file. What was recorded is never changed.

Usage, from the root of a checkout of the release: python -m tests.released.record OUT PLUGIN
PLUGIN is a copy of experiments/median_centering.py. Pickles hold its path, so choose a neutral one.
"""

import copy
import gzip
import json
import pickle
import sys
from pathlib import Path
from unittest import mock

import pandas as pd

import ctxnorm
from tests.released import cases


def interface():
    names = sorted(cases.public_names())
    return {
        "names": {path: cases.signatures(cases.imported(path)) for path in names},
        "flags": cases.flags(),
    }


def fitted_estimators():
    train = cases.training()
    for name, (estimator, columns) in cases.estimators().items():
        yield name, estimator.fit(train[columns], train["y"]), columns


def forced_choices():
    """Auto with each of its steps, which no small table would make it choose."""
    train, columns = cases.training(), ["u", "site", "v"]
    for same_mix, *wanted in [
        (False, "shifts", "expand"),
        (False, "gate", "select"),
        (False, "> em", "shares"),
        (True, "smooth+match", "mixture"),
    ]:

        def choose(board, wanted=wanted):
            found = (each for each in board.results if any(x in str(each) for x in wanted))
            return next(found, board.blind)

        model = ctxnorm.AutoContextClassifier("site", same_class_mix=same_mix)
        rows = pd.concat([train, cases.table("abcdef", seed=2, rows=24)])
        with mock.patch("ctxnorm.auto.leaderboard.Leaderboard._choose", choose):
            model.fit(rows[columns], rows["y"])
        yield f"auto{'-same-mix' * same_mix}/{model.choice_['new']}", model, columns


def ablation_pipelines(name, result, target, variants):
    train = cases.training()
    for variant in variants:
        yield f"{name}/{variant}", result.pipeline(variant).fit(train, train[target]), list(train)


def with_later_rows(fitted):
    """Each model, and what it answers once it has met some of the later rows."""
    for name, model, columns in fitted:
        yield name, model, columns
        for method, suffix in (("adapt", "adapted"), ("update", "updated")):
            try:
                rows = cases.later()[columns][:36]
                yield f"{name}/{suffix}", getattr(copy.deepcopy(model), method)(rows), columns
            except (AttributeError, ValueError) as error:
                print(f"{name} has no {method}: {error}")


def results(plugin_file):
    train = cases.training()
    plugin = f"{plugin_file}:MedianCentering"
    corrected = ctxnorm.ContextualHarmonizer("site", covariates="age", passthrough="y")
    table = {"frame": train, **cases.ABLATION}
    methods = {"plain": "nn", "by site": {"strategy": ["normalize"], "classifier": "nn"}}
    return {
        "ablation": ctxnorm.ablate(train, **cases.ABLATION, classifier=["nn", "auto"]),
        "plugin": ctxnorm.ablate(
            train, **cases.ABLATION, classifier="nn", strategy=[plugin, "select", "adjust"]
        ),
        "regression": ctxnorm.ablate(train, target="u", context="site", ignore="age", folds=3),
        "audit": ctxnorm.audit(
            train, corrected.fit_transform(train), context="site", covariates="age", ignore="y"
        ),
        "comparison": ctxnorm.compare(
            {"known": table, "new": table | {"holdout_contexts": True}}, methods
        ),
    }


def main(out, plugin_file):
    out.mkdir(parents=True)
    (out / "interface.json").write_text(json.dumps(interface()) + "\n", encoding="utf-8")
    found, models = results(plugin_file), [*fitted_estimators(), *forced_choices()]
    for name, target in (("ablation", "y"), ("plugin", "y"), ("regression", "u")):
        variants = found[name].table["variant"].drop_duplicates()
        # The last of each kind is the longest, and so holds the steps of the others.
        kinds = {x if x.startswith("control") else x.count(":"): x for x in variants}
        wanted = [x for x in kinds.values() if not x.startswith("auto")]
        wanted += [x for x in variants if "+" in x and ":" not in x][-1:]
        models += ablation_pipelines(name, found[name], target, dict.fromkeys(wanted))
    stored = {
        name: (
            pickle.dumps(fitted),
            columns,
            cases.answers(fitted, cases.later()[columns]).tolist(),
        )
        for name, fitted, columns in with_later_rows(models)
    }
    (out / "estimators.pickle.gz").write_bytes(gzip.compress(pickle.dumps(stored), mtime=0))
    for name in ("ablation", "regression", "audit", "comparison"):
        found[name].save(out / name)
    # What is drawn is drawn again by the tests, and would only take room.
    for path in list(out.rglob("*")):
        if path.suffix in (".png", ".pdf", ".html"):
            path.unlink()


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])

"""Record a release for the tests beside this file. What was recorded is never changed.

Usage, from the root of a checkout of the release: python -m tests.released.record OUT
"""

import copy
import gzip
import json
import pickle
import re
import sys
from pathlib import Path
from unittest import mock

import pandas as pd

import ctxnorm
from tests.released import cases


def interface(root):
    programs = [path.read_text(encoding="utf-8") for path in root.glob("experiments/*.py")]
    for page in [*root.glob("*.md"), *root.glob("docs/*.md")]:
        programs += re.findall(r"(?s)```python\n(.*?)```", page.read_text(encoding="utf-8"))
    paths = sorted(cases.public_names() | cases.imports_of(programs))
    return {
        "names": {path: cases.signatures(cases.imported(path)) for path in paths},
        "flags": cases.flags(),
        "modules": sorted(
            ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
            for path in root.glob("ctxnorm/**/*.py")
        ),
    }


def fitted_estimators():
    train = cases.training()
    for name, (estimator, columns) in cases.estimators().items():
        yield name, estimator.fit(train[columns], train["y"]), columns


def forced_choices():
    """Auto with each of its steps, which no small table would make it choose."""
    train, columns = cases.training(), ["u", "site", "v"]
    for same_mix, *wanted in [
        (False, "scale+weight > svm > em", "scale+expand > qda"),
        (False, "normalize+weight > nn > smooth", "normalize+weight+expand > svm10"),
        (True, "mixture+weight > qda > smooth+match", "mixture+weight > nn > shares"),
        (True, "normalize+weight > svm > match", "scale+select > lda"),
    ]:

        def choose(board, wanted=wanted):
            return next(each for each in board.trials if str(each) in wanted)

        model = ctxnorm.AutoContextClassifier("site", same_class_mix=same_mix)
        rows = pd.concat([train, cases.table("abcdef", seed=2, rows=24)])
        with mock.patch("ctxnorm.auto.leaderboard.Leaderboard._choose", choose):
            model.fit(rows[columns], rows["y"])
        yield f"auto{'-same-mix' * same_mix}/{wanted[0]}", model, columns


def ablation_pipelines(result):
    train = cases.training()
    for variant in ("normalize+weight+expand", "control:shuffled"):
        yield f"ablation/{variant}", result.pipeline(variant).fit(train, train["y"]), list(train)


def with_adapted(fitted):
    for name, model, columns in fitted:
        yield name, model, columns
        if hasattr(model, "adapt") and name != "normalizer-baseline":
            rows = cases.later()[columns][:36]
            yield f"{name}/adapted", copy.deepcopy(model).adapt(rows), columns


def main(out):
    out.mkdir(parents=True)
    (out / "interface.json").write_text(json.dumps(interface(Path.cwd())) + "\n", encoding="utf-8")
    result = ctxnorm.ablate(cases.training(), **cases.ABLATION, classifier=["nn", "auto"])
    models = with_adapted([*fitted_estimators(), *forced_choices(), *ablation_pipelines(result)])
    stored = {
        name: (
            pickle.dumps(fitted),
            columns,
            cases.answers(fitted, cases.later()[columns]).tolist(),
        )
        for name, fitted, columns in models
    }
    (out / "estimators.pickle.gz").write_bytes(gzip.compress(pickle.dumps(stored), mtime=0))
    result.save(out / "result")
    # What is drawn is drawn again by the test, and would only take room.
    for path in (out / "result").iterdir():
        if path.suffix in (".png", ".pdf", ".html"):
            path.unlink()


if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""What is recorded of a release: its interface, and what its fitted estimators answer."""

import inspect
import re
from importlib import import_module

import numpy as np
import pandas as pd
import typer
from sklearn.base import is_classifier, is_regressor
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

import ctxnorm as cn

ABLATION = {"target": "y", "context": "site", "ignore": "age", "folds": 3}


class Center(cn.ContextualTransformer):
    """Has the withdrawn hooks, and is here because stored pickles name it."""

    def fit_arrays(self, X, context, y):
        self.means_ = pd.DataFrame(X).groupby(context).mean().to_numpy()

    def transform_arrays(self, X, context):
        return X - self.means_[context]


class Median(cn.ContextualTransformer):
    def fit_reference(self, X, context, y):
        self.center_ = np.median(X, axis=0)

    def estimate_context(self, X):
        return np.median(X, axis=0)

    def transform_context(self, X, estimate):
        return X - estimate + self.center_


class Squashed(cn.ContextualNormalizer):
    def transform_context(self, X, estimate):
        return np.tanh(super().transform_context(X, estimate))


def table(sites, *, seed, shift=4.0, rows=18):
    random = np.random.default_rng(seed)
    site, y = np.repeat(np.arange(len(sites)), rows), np.tile([0, 1, 2], len(sites) * rows // 3)
    offsets = np.array([np.random.default_rng(ord(name)).normal(size=2) for name in sites])
    values = np.array([[0, 0], [4, 1], [1, 5]])[y] + shift * offsets[site]
    frame = pd.DataFrame(30 + values + random.normal(0, 0.8, values.shape), columns=["u", "v"])
    age = random.uniform(20, 80, len(y))
    return frame.assign(site=np.array(list(sites))[site], age=age, y=y)


def estimators():
    """By name: an unfitted estimator, and the columns that it takes."""
    plain, by_site, by_age = ["u", "v"], ["u", "site", "v"], ["u", "age", "v"]

    def normalizer(context="site", **more):
        return cn.ContextualNormalizer(context, **{"unseen": "estimate"} | more)

    def adjuster(**more):
        return cn.ContextualAdjuster(context="site", **more), by_site

    def harmonizer(**more):
        return cn.ContextualHarmonizer("site", unseen="estimate", **more), [*by_site, "age"]

    def gate():
        bold = make_pipeline(normalizer(), cn.Discriminant())
        safe = make_pipeline(normalizer(unseen="global"), cn.Discriminant())
        return cn.ContextualGate(safe, bold, context="site"), by_site

    own = {"median": make_pipeline(Median("site", unseen="estimate"), cn.Discriminant())}
    methods = ("zscore", "center", "minmax", "robust", "quantile", "mixture")
    return {
        **{f"normalizer-{name}": (normalizer(method=name), by_site) for name in methods},
        "normalizer-global": (normalizer(unseen="global", shrinkage=3), by_site),
        "normalizer-shrunk": (normalizer(shrinkage="auto", keep_context=True), by_site),
        "normalizer-bins": (normalizer("age", bins=3), by_age),
        "normalizer-linear": (normalizer(["site", "age"], regressor="linear"), [*by_site, "age"]),
        "normalizer-nn": (normalizer("age", regressor="nn"), by_age),
        "normalizer-baseline": (normalizer(unseen="global", baseline=0), by_site),
        "weighter": (cn.ContextualWeighter("site"), by_site),
        "weighter-by-context": (cn.ContextualWeighter("site", by_context=True), by_site),
        "expander": (cn.ContextualExpander(["site", "age"], scale=True), [*by_site, "age"]),
        "imputer": (cn.NearestNeighborImputer("site"), by_site),
        "three-hooks": (Median("site", unseen="estimate"), by_site),
        "subclass": (Squashed("site", unseen="estimate"), by_site),
        "harmonizer": harmonizer(covariates="age"),
        "harmonizer-spline": harmonizer(covariates="age", splines="age", reference="b"),
        "aligner": (cn.ContextualAligner("site", unseen="estimate"), by_site),
        "aligner-whiten": (cn.ContextualAligner("site", method="whiten", unseen="global"), by_site),
        "skada": (cn.SkadaStrategy("site", unseen="estimate"), by_site),
        "gate": gate(),
        "adjuster-shifts": adjuster(estimator=cn.Discriminant(), method="em", shifts=True),
        "auto-candidates": (cn.AutoContextClassifier("site", candidates=own), by_site),
        "discriminant": (cn.Discriminant(0.5), plain),
        "selector": (cn.ContextualSelector(context="site"), by_site),
        "adjuster": adjuster(shrinkage="auto"),
        "adjuster-em": adjuster(method="em"),
        "adjuster-match": adjuster(estimator=SVC(), method="match", smoothing=3),
        "auto": (cn.AutoContextClassifier("site"), by_site),
        "auto-same-mix": (cn.AutoContextClassifier("site", same_class_mix=True), by_site),
        "auto-bins": (cn.AutoContextClassifier("age", bins=2), by_age),
        "neighbors": (cn.NearestNeighborClassifier(3), plain),
        "linear": (cn.LinearRegressionClassifier(), plain),
        "cascade": (cn.CascadeCorrelationClassifier(2, random_state=0), plain),
        "pipeline": (make_pipeline(normalizer(), cn.NearestNeighborClassifier()), by_site),
    }


def training():
    return table("abcdef", seed=0)


def later():
    """Rows of two known sites and two new ones."""
    return table("abxy", seed=1, rows=12)


def answers(fitted, rows):
    if is_regressor(fitted):
        return fitted.predict(rows)
    if not is_classifier(fitted):
        return fitted.transform(rows).select_dtypes("number").to_numpy()
    scores = getattr(fitted, "predict_proba", None) or fitted.decision_function
    return np.column_stack([fitted.predict(rows), scores(rows)])


def imported(path):
    module, name = path.split(":")
    return getattr(__import__(module, fromlist=[name]), name)


def public_names():
    modules = ["ctxnorm", "ctxnorm.datasets", "ctxnorm.knn", "ctxnorm.testing"]
    return {f"{module}:{name}" for module in modules for name in import_module(module).__all__}


def signatures(item):
    """The parameters of a function; or of a class's constructor, and its own public members."""
    if not inspect.isclass(item):
        return {"": _parameters(item)}
    ours = [kind for kind in item.__mro__ if kind.__module__.startswith("ctxnorm")]
    names = {name for kind in ours for name in vars(kind) if not re.match("_|set_.*_request", name)}
    members = {name: _parameters(getattr(item, name, None)) for name in sorted(names)}
    return members | {"": _parameters(item.__init__)}


def _parameters(function):
    if not inspect.isfunction(function):
        return []
    return [
        [each.name, each.kind.name, _default(each.default)]
        for each in inspect.signature(function).parameters.values()
    ]


def _default(value):
    if value is inspect.Parameter.empty:
        return "required"
    return repr(value) if isinstance(value, str | int | float | None) else "optional"


def flags():
    """By command and flag: whether it is required, whether it may repeat, and its default."""
    commands = typer.main.get_command(imported("ctxnorm.cli:app")).commands
    return {
        name: {
            flag: [each.required, each.multiple, _default(each.default)]
            for each in command.params
            for flag in each.opts
        }
        for name, command in commands.items()
    }

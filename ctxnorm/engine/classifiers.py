"""The classifiers that the engine runs: from their names to their answers.

`AutoContextClassifier` stands above the engine, so a job hands its class in, as `auto`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import VotingClassifier

from ctxnorm.classifiers.linear import LeastSquaresRegressor
from ctxnorm.classifiers.logistic import NewtonLogisticRegression
from ctxnorm.classifiers.named import CLASSIFIERS
from ctxnorm.classifiers.neighbors import NearestNeighborClassifier, NearestNeighborRegressor
from ctxnorm.core.columns import as_list
from ctxnorm.core.estimator_text import construct, estimator_from_text, split_call
from ctxnorm.core.roles import Roles
from ctxnorm.core.target import needs_classes
from ctxnorm.engine.controls import AUTO, ContextShares
from ctxnorm.engine.options import Options
from ctxnorm.statistics.measures import REGRESS, Answers
from ctxnorm.strategies.adjuster import ContextualAdjuster
from ctxnorm.strategies.registry import find_plugin
from ctxnorm.strategies.wrapper import ContextualWrapper

_DEFAULT = ["nn", "mlr"]
_REGRESSORS = {"nn": NearestNeighborRegressor, "mlr": LeastSquaresRegressor}
_TAKING_ARRAYS = (
    *(CLASSIFIERS[name] for name in ("nn", "mlr", "cascade")),
    *_REGRESSORS.values(),
    NewtonLogisticRegression,
    DummyClassifier,
    DummyRegressor,
)
# Their largest probability is their prediction, so one costly call serves for both.
_ARGMAX_MODELS = (NearestNeighborClassifier, ContextualAdjuster)


def short_names(auto: type | None) -> dict[str, Any]:
    """What makes each classifier that a user can name without an import path."""
    return CLASSIFIERS | {AUTO: auto}


def choose_classifiers(options: Options, auto: type) -> tuple[dict[str, BaseEstimator], Any]:
    """The grid's unfitted models by their name in the table, and auto if it is among them."""
    built_in = short_names(auto) | (_REGRESSORS if options.task == REGRESS else {})
    given = {
        name: model_from_text(item, built_in) if isinstance(item, str) else item
        for name, item in _given(options).items()
    }
    for name, model in given.items():
        _check_kind(name, model, options)
    autos = [given.pop(name) for name in list(given) if isinstance(given[name], auto)]
    if len(autos) > 1 or (autos and AUTO in given):
        raise ValueError("A table has one row for 'auto': give that classifier once.")
    classifiers = given or {name: built_in[name]() for name in _DEFAULT}
    settings = {"n_neighbors": options.k, "metric": options.metric}
    if settings := {key: value for key, value in settings.items() if value is not None}:
        names = [name for name, item in classifiers.items() if type(item) is built_in["nn"]]
        if not names:
            raise ValueError("k and metric are settings of the classifier 'nn', which is not run.")
        classifiers |= {name: clone(classifiers[name]).set_params(**settings) for name in names}
    return classifiers, next(iter(autos), None)


def names_a_regressor(options: Options) -> bool:
    models = [
        model_from_text(item, short_names(None)) if isinstance(item, str) else item
        for item in _given(options).values()
        if not is_named(item, AUTO)
    ]
    return any(isinstance(model, BaseEstimator) and is_regressor(model) for model in models)


def is_named(classifier: Any, short_name: str) -> bool:
    """Whether it is given as text, by that name, with arguments or without."""
    return isinstance(classifier, str) and split_call(classifier)[0].casefold() == short_name


def with_context(estimator: BaseEstimator, roles: Roles) -> BaseEstimator:
    """A classifier that reads a context, and was given none, gets the ablation's."""
    if isinstance(estimator, ContextualWrapper) and estimator.context is None:
        return clone(estimator).set_params(context=roles.context, bins=roles.bins)
    return estimator


def columns_read(
    estimator: BaseEstimator, roles: Sequence[str] = ("context", "passthrough")
) -> list[Any]:
    """The columns that a classifier, or a step inside it, names as context or passthrough."""
    return [
        column
        for name, value in estimator.get_params().items()
        if name.split("__")[-1] in roles
        for column in as_list(value)
    ]


def takes_arrays(estimator: BaseEstimator) -> bool:
    """Whether a classifier is known neither to read column names nor to change its input."""
    return type(estimator) in _TAKING_ARRAYS


def model_from_text(text: str, names: Mapping[str, Any]) -> Any:
    """By short name or import path, or as FILE.py:NAME: an estimator, or what makes one.

    Short names joined by + are a blend: the mean of their probabilities.
    """
    name, parts = split_call(text)[0], [part.strip().casefold() for part in text.split("+")]
    if len(parts) > 1 and CLASSIFIERS.keys() >= set(parts):
        members = {part: ContextualAdjuster(CLASSIFIERS[part](), method="none") for part in parts}
        return VotingClassifier(list(members.items()), voting="soft")
    if ".py:" not in name:
        return estimator_from_text(text, "classifier", names, "sklearn.svm.SVC(C=10)")
    found = find_plugin(name, (), "classifier")[1]
    is_made = isinstance(found, BaseEstimator) or not callable(found)
    if is_made and name != text.strip():
        raise ValueError(f"The classifier {name!r} is already made, so it takes no arguments.")
    return found if is_made else construct(found, text, "classifier")


def ask(
    model: Any, X: Any, classes: np.ndarray | None, *, with_scores: bool, is_auto: bool = False
) -> Answers:
    """`classes` are those of the whole table, or None for a numeric outcome.

    Auto and its pipelines predict their likeliest class, so `is_auto` saves asking them twice.
    """
    if classes is None:
        predicted = np.asarray(model.predict(X), dtype=np.float64).ravel()
        if not np.isfinite(predicted).all():
            raise ValueError("It predicted NaN or infinity.")
        return Answers(predicted)
    scores = _scores(model, X, classes) if with_scores else None
    is_argmax = type(model) in _ARGMAX_MODELS or (type(model) is ContextShares and not model.tilt_)
    if scores is not None and (is_argmax or is_auto):
        return Answers(scores.argmax(axis=1).astype(np.int32), scores)
    return Answers(np.searchsorted(classes, np.ravel(model.predict(X))).astype(np.int32), scores)


def _scores(model: Any, X: Any, classes: np.ndarray) -> np.ndarray | None:
    """A class that training lacked gets the probability 0, or the lowest decision value."""
    if hasattr(model, "predict_proba"):
        own, lowest = np.asarray(model.predict_proba(X)), 0.0
    elif hasattr(model, "decision_function"):
        own = np.asarray(model.decision_function(X))
        own = np.column_stack([-own, own]) if own.ndim == 1 else own
        lowest = own.min()
    else:
        return None
    if own.shape[1] != len(getattr(model, "classes_", ())):
        return None
    scores = np.full((len(own), len(classes)), lowest, dtype=np.float64)
    scores[:, np.searchsorted(classes, model.classes_)] = own
    return scores


def _name(item: Any) -> str:
    return item if isinstance(item, str) else " ".join(repr(item).split())


def _given(options: Options) -> dict[str, Any]:
    if isinstance(options.classifier, Mapping):
        return {str(name): item for name, item in options.classifier.items()}
    return {_name(item): item for item in as_list(options.classifier)}


def _check_kind(name: str, model: Any, options: Options) -> None:
    classifies = isinstance(model, BaseEstimator) and is_classifier(model)
    if options.task != REGRESS:
        if not classifies:
            raise ValueError(f"The classifier {name!r} is not a scikit-learn classifier.")
    elif classifies:
        raise needs_classes(f"The classifier {name!r}", options.target)
    elif not (isinstance(model, BaseEstimator) and is_regressor(model)):
        raise ValueError(f"The model {name!r} is not a scikit-learn regressor.")

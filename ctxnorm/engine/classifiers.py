"""The classifiers of an ablation, from their names."""

from collections.abc import Mapping, Sequence
from typing import Any

from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor
from sklearn.dummy import DummyClassifier, DummyRegressor

from ctxnorm.auto.classifier import AutoContextClassifier
from ctxnorm.classifiers.cascade import CascadeCorrelationClassifier
from ctxnorm.classifiers.linear import LeastSquaresRegressor, LinearRegressionClassifier
from ctxnorm.classifiers.logistic import NewtonLogisticRegression, logistic
from ctxnorm.classifiers.neighbors import NearestNeighborClassifier, NearestNeighborRegressor
from ctxnorm.core.columns import as_list
from ctxnorm.core.estimator_text import construct, estimator_from_text, split_call
from ctxnorm.core.roles import Roles
from ctxnorm.core.target import needs_classes
from ctxnorm.engine.options import Options
from ctxnorm.statistics.measures import REGRESS
from ctxnorm.strategies.plugins import find_plugin
from ctxnorm.strategies.wrapper import ContextualWrapper

_DEFAULT = ["nn", "mlr"]
_CLASSIFIERS: dict[str, Any] = {
    "nn": NearestNeighborClassifier,
    "mlr": LinearRegressionClassifier,
    "cascade": CascadeCorrelationClassifier,
    "logistic": logistic,
    "auto": AutoContextClassifier,
}
_REGRESSORS = {"nn": NearestNeighborRegressor, "mlr": LeastSquaresRegressor}
_TAKING_ARRAYS = (
    *(_CLASSIFIERS[name] for name in ("nn", "mlr", "cascade")),
    *_REGRESSORS.values(),
    NewtonLogisticRegression,
    DummyClassifier,
    DummyRegressor,
)


def choose_classifiers(
    options: Options,
) -> tuple[dict[str, BaseEstimator], AutoContextClassifier | None]:
    """The grid's unfitted models by their name in the table, and the one beside the grid."""
    built_in = _CLASSIFIERS | (_REGRESSORS if options.task == REGRESS else {})
    given = _given(options, built_in)
    for name, model in given.items():
        _check_kind(name, model, options)
    autos = [
        given.pop(name) for name in list(given) if isinstance(given[name], AutoContextClassifier)
    ]
    if len(autos) > 1 or (autos and "auto" in given):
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
    models = _given(options, _CLASSIFIERS).values()
    return any(isinstance(model, BaseEstimator) and is_regressor(model) for model in models)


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


def model_from_text(text: str, short_names: Mapping[str, Any] = _CLASSIFIERS) -> Any:
    """By short name or import path, or as FILE.py:NAME: an estimator, or what makes one."""
    name = split_call(text)[0]
    if ".py:" not in name:
        return estimator_from_text(text, "classifier", short_names, "sklearn.svm.SVC(C=10)")
    found = find_plugin(name, (), "classifier")[1]
    is_made = isinstance(found, BaseEstimator) or not callable(found)
    if is_made and name != text.strip():
        raise ValueError(f"The classifier {name!r} is already made, so it takes no arguments.")
    return found if is_made else construct(found, text, "classifier")


def _name(item: Any) -> str:
    return item if isinstance(item, str) else " ".join(repr(item).split())


def _given(options: Options, short_names: Mapping[str, Any]) -> dict[str, Any]:
    if isinstance(options.classifier, Mapping):
        named = {str(name): item for name, item in options.classifier.items()}
    else:
        named = {_name(item): item for item in as_list(options.classifier)}
    return {
        name: model_from_text(item, short_names) if isinstance(item, str) else item
        for name, item in named.items()
    }


def _check_kind(name: str, model: Any, options: Options) -> None:
    classifies = isinstance(model, BaseEstimator) and is_classifier(model)
    if options.task != REGRESS:
        if not classifies:
            raise ValueError(f"The classifier {name!r} is not a scikit-learn classifier.")
    elif classifies:
        raise needs_classes(f"The classifier {name!r}", options.target)
    elif not (isinstance(model, BaseEstimator) and is_regressor(model)):
        raise ValueError(f"The model {name!r} is not a scikit-learn regressor.")

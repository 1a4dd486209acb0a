"""The classifiers of an ablation, from their names."""

from collections.abc import Mapping
from typing import Any

from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.dummy import DummyClassifier

from ctxnorm.auto.classifier import AutoContextClassifier
from ctxnorm.classifiers.cascade import CascadeCorrelationClassifier
from ctxnorm.classifiers.linear import LinearRegressionClassifier
from ctxnorm.classifiers.neighbors import NearestNeighborClassifier
from ctxnorm.columns import as_list
from ctxnorm.estimator_text import estimator_from_text
from ctxnorm.evaluation.setup.options import Options
from ctxnorm.evaluation.setup.roles import Roles
from ctxnorm.strategies.wrapper import ContextualWrapper

_DEFAULT = ["nn", "mlr"]
_BUILT_IN = {
    "nn": NearestNeighborClassifier,
    "mlr": LinearRegressionClassifier,
    "cascade": CascadeCorrelationClassifier,
}


def choose_classifiers(
    options: Options,
) -> tuple[dict[str, BaseEstimator], AutoContextClassifier | None]:
    """The grid's unfitted classifiers by their name in the table, and the one beside the grid."""
    if isinstance(options.classifier, Mapping):
        named = {str(name): item for name, item in options.classifier.items()}
    else:
        named = {_name(item): item for item in as_list(options.classifier)}
    given = {
        name: _checked(name, _from_text(item) if isinstance(item, str) else item)
        for name, item in named.items()
    }
    autos = [given.pop(name) for name in named if isinstance(given[name], AutoContextClassifier)]
    if len(autos) > 1 or (autos and "auto" in given):
        raise ValueError("A table has one row for 'auto': give that classifier once.")
    classifiers = given or {name: _BUILT_IN[name]() for name in _DEFAULT}
    settings = {"n_neighbors": options.k, "metric": options.metric}
    if settings := {key: value for key, value in settings.items() if value is not None}:
        names = [name for name, item in classifiers.items() if type(item) is _BUILT_IN["nn"]]
        if not names:
            raise ValueError("k and metric are settings of the classifier 'nn', which is not run.")
        classifiers |= {name: clone(classifiers[name]).set_params(**settings) for name in names}
    return classifiers, next(iter(autos), None)


def with_context(estimator: BaseEstimator, roles: Roles) -> BaseEstimator:
    """A classifier that reads a context, and was given none, gets the ablation's."""
    if isinstance(estimator, ContextualWrapper) and estimator.context is None:
        return clone(estimator).set_params(context=roles.context, bins=roles.bins)
    return estimator


def columns_read(estimator: BaseEstimator) -> list[Any]:
    """The columns that a classifier, or a step inside it, names as context or passthrough."""
    return [
        column
        for name, value in estimator.get_params().items()
        if name.split("__")[-1] in ("context", "passthrough")
        for column in as_list(value)
    ]


def takes_arrays(estimator: BaseEstimator) -> bool:
    """Whether a classifier is known neither to read column names nor to change its input."""
    return type(estimator) in (*_BUILT_IN.values(), DummyClassifier)


def _name(item: Any) -> str:
    return item if isinstance(item, str) else " ".join(repr(item).split())


def _checked(name: str, estimator: Any) -> BaseEstimator:
    if not isinstance(estimator, BaseEstimator) or not is_classifier(estimator):
        raise ValueError(f"The classifier {name!r} is not a scikit-learn classifier.")
    return estimator


def _from_text(text: str) -> Any:
    short_names = _BUILT_IN | {"auto": AutoContextClassifier}
    return estimator_from_text(text, "classifier", short_names, "sklearn.svm.SVC(C=10)")

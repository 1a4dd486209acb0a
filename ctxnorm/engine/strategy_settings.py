"""The estimator of each strategy, set up from an ablation's options."""

from typing import Any

import pandas as pd
from sklearn.base import BaseEstimator, clone, is_classifier

from ctxnorm.core.columns import named_by_text
from ctxnorm.core.estimator_text import estimator_from_text, seeded
from ctxnorm.core.roles import OUTCOME_INTERVALS, Problem, column_name
from ctxnorm.core.target import class_named, needs_classes
from ctxnorm.engine.options import Options
from ctxnorm.engine.strategy_order import Strategies
from ctxnorm.strategies.encoding import FeatureEncoder
from ctxnorm.strategies.harmonizer import ContextualHarmonizer
from ctxnorm.strategies.normalizing.regressors import REGRESSORS
from ctxnorm.strategies.registry import build_strategy
from ctxnorm.strategies.selector import RegressionSelector


def default_unseen(unseen: str | None, baseline: Any) -> str:
    """A new context's own rows are of all classes, so they cannot stand in for a baseline."""
    return unseen or ("estimate" if baseline is None else "global")


def regressor_from(regressor: Any, seed: int) -> Any:
    if regressor is None or (isinstance(regressor, str) and regressor in REGRESSORS):
        return regressor
    if isinstance(regressor, str):
        short_names = dict.fromkeys(REGRESSORS)
        regressor = estimator_from_text(regressor, "regressor", short_names, "sklearn.svm.SVR(C=9)")
    return seeded(regressor, seed)


def strategy_estimators(
    problem: Problem, options: Options, strategies: Strategies
) -> dict[str, BaseEstimator]:
    """Unfitted, by name. The normalizer is always among them, for the shuffled control."""
    roles = problem.roles
    unseen = default_unseen(options.unseen, options.baseline)
    by_context: dict[str, Any] = {"context": roles.context, "bins": roles.bins}
    transforming: dict[str, Any] = by_context | {
        "keep_context": True,
        "passthrough": [column for column in roles.carried if column not in roles.context],
    }
    is_continuous = options.regressor is not None
    normalizing: dict[str, Any] = transforming | ({"bins": None} if is_continuous else {})
    settings: dict[str, dict[str, Any]] = {
        "harmonize": transforming
        | {"covariates": roles.covariates, "unseen": options.unseen or "estimate"},
        "normalize": normalizing
        | {
            "unseen": unseen,
            "method": options.method,
            "shrinkage": options.shrinkage,
            "regressor": regressor_from(options.regressor, options.seed),
            "baseline": _baseline(problem, options.baseline, strategies),
        },
        "align": transforming | {"unseen": options.unseen or "estimate"},
        "weight": for_outcome(problem)
        | (
            {"passthrough": roles.carried}
            if is_continuous and options.bins is None
            else transforming
        ),
        "expand": {"context": roles.expand, "continuous": roles.continuous, "keep_context": True},
        "select": by_context | {"unseen": unseen},
        "adjust": by_context
        | {
            "method": "match" if options.same_class_mix else "known",
            "shrinkage": "auto",
            "unseen": options.unseen or "estimate",
        },
    }
    estimators = {
        name: build_strategy(strategies.texts.get(name, name), **own)
        for name, own in settings.items()
    } | {
        name: _plugin(name, seeded(plugin, options.seed), transforming, unseen)
        for name, plugin in strategies.plugins.items()
    }
    for name in strategies.plugins:
        if isinstance(estimators[name], ContextualHarmonizer) and roles.covariates:
            estimators[name].set_params(covariates=roles.covariates)
    if problem.classes is None:
        estimators["select"] = RegressionSelector(**estimators["select"].get_params(deep=False))
        for name in ["normalize", *strategies.names]:
            if _needs_classes(estimators[name]):
                raise needs_classes(f"The strategy {name!r}", roles.target)
    return estimators


def for_outcome(problem: Problem) -> dict[str, Any]:
    """What a weighter needs to take a numeric outcome."""
    return {"outcome_bins": OUTCOME_INTERVALS} if problem.classes is None else {}


def _needs_classes(strategy: Any) -> bool:
    is_binning = getattr(strategy, "outcome_bins", None) is not None
    return is_classifier(strategy) or (getattr(strategy, "needs_labels", False) and not is_binning)


def _plugin(
    name: str, plugin: BaseEstimator, settings: dict[str, Any], unseen: str
) -> BaseEstimator:
    if "unseen" in plugin.get_params() or plugin.unseen == "error":
        settings = settings | {"unseen": unseen}
    if lacking := [key for key in settings if key not in plugin.get_params()]:
        raise ValueError(
            f"The constructor of the strategy {name!r} must also take {', '.join(lacking)}, "
            "and pass them to ContextualTransformer."
        )
    return clone(plugin).set_params(**settings)


def _baseline(problem: Problem, baseline: Any, strategies: Strategies) -> Any:
    """A label as the classes spell it, or reference rows encoded as the features are."""
    if baseline is None:
        return None
    if problem.references is not None:
        baseline = problem.references
    if not isinstance(baseline, pd.DataFrame):
        if problem.classes is None:
            raise needs_classes("A baseline label", problem.roles.target)
        return class_named(baseline, pd.unique(problem.y))
    if "normalize" in strategies.names[1:]:
        raise ValueError(
            f"Baseline rows cannot go with the strategy {strategies.names[0]!r}, which changes the "
            "features before they are normalized."
        )
    roles, baseline = problem.roles, named_by_text(baseline)
    needed = [*roles.features, *roles.context]
    rows = baseline[[column_name(baseline, name, "baseline's") for name in needed]]
    encoder = FeatureEncoder(roles.features, carried=roles.context).fit(problem.frame)
    return encoder.transform(rows.set_axis(needed, axis=1))

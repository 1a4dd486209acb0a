"""Which strategies have a context to act on, and what is left of each without one."""

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone, is_classifier

from ctxnorm.core.roles import Problem
from ctxnorm.statistics.splitters import Split
from ctxnorm.strategies.aligner import ContextualAligner
from ctxnorm.strategies.expander import ContextualExpander
from ctxnorm.strategies.harmonizer import ContextualHarmonizer
from ctxnorm.strategies.normalizer import ContextualNormalizer
from ctxnorm.strategies.selector import ContextualSelector


def is_idle(strategy: BaseEstimator, problem: Problem, splits: list[Split]) -> bool:
    """Whether it needs contexts from training, and no test row has one."""
    roles = problem.roles
    if roles.bins and roles.time in roles.context and not isinstance(strategy, ContextualExpander):
        # Each split cuts its own intervals, and later rows join the last of them.
        return False
    return strategy.needs_known_contexts and not any(
        np.isin(codes[split.test], codes[split.train]).any()
        for codes in _contexts_of(strategy, problem)
        for split in splits
    )


def has_one_context(strategy: BaseEstimator, problem: Problem) -> bool:
    return not any(codes.any() for codes in _contexts_of(strategy, problem))


def blinded(strategy: BaseEstimator, carried: list[str]) -> BaseEstimator | None:
    """The strategy with every row in one context; None if it then does nothing."""
    if type(strategy) in (ContextualExpander, ContextualHarmonizer) or isinstance(
        strategy, ContextualSelector
    ):
        return None
    if type(strategy) is ContextualAligner and strategy.method == "coral":
        return None
    blind = clone(strategy).set_params(context=None, bins=None)
    if isinstance(blind, ContextualNormalizer) and blind.regressor is not None:
        blind.set_params(regressor=None)
    return blind if is_classifier(blind) else blind.set_params(passthrough=carried)


def acts_alike(first: BaseEstimator, second: BaseEstimator) -> bool:
    """Whether two built-in strategies give the same output where there is one context."""
    if type(first) is not type(second):
        return False
    others = second.get_params(deep=False)
    return all(
        name in ("unseen", "keep_context", "by_context", "shrinkage")
        or (type(value) is type(others[name]) and value == others[name])
        for name, value in first.get_params(deep=False).items()
    )


def _contexts_of(strategy: BaseEstimator, problem: Problem) -> list[np.ndarray]:
    if isinstance(strategy, ContextualExpander):
        return [pd.factorize(problem.frame[name])[0] for name in problem.roles.expand]
    return [problem.contexts.codes]

"""Strategies by name: the one list from which `--strategy` and auto build their estimators."""

import re
from typing import Any

from sklearn.base import BaseEstimator

from ctxnorm.core.estimator_text import construct, split_call
from ctxnorm.core.messages import nearest_names
from ctxnorm.strategies.adjuster import ContextualAdjuster
from ctxnorm.strategies.aligner import ContextualAligner
from ctxnorm.strategies.base import ContextualTransformer
from ctxnorm.strategies.expander import ContextualExpander
from ctxnorm.strategies.harmonizer import ContextualHarmonizer
from ctxnorm.strategies.hooks import refuse_withdrawn_hooks
from ctxnorm.strategies.normalizer import ContextualNormalizer
from ctxnorm.strategies.plugins import find_plugin, is_strategy_class
from ctxnorm.strategies.selector import ContextualSelector
from ctxnorm.strategies.weighter import ContextualWeighter

#: In the order in which they are applied.
BUILT_IN: dict[str, type[BaseEstimator]] = {
    "harmonize": ContextualHarmonizer,
    "normalize": ContextualNormalizer,
    "align": ContextualAligner,
    "weight": ContextualWeighter,
    "expand": ContextualExpander,
    "select": ContextualSelector,
    "adjust": ContextualAdjuster,
}
# What follows from the roles of the columns, and so cannot be written in a strategy's text.
_RESERVED = ("context", "covariates", "bins", "keep_context", "passthrough", "estimator")


def built_in_name(item: Any) -> str | None:
    """The built-in strategy that a text such as "adjust(method=em)" names, if any."""
    name = split_call(item)[0].casefold() if isinstance(item, str) else None
    return name if name in BUILT_IN else None


def build_strategy(text: str, **settings: Any) -> BaseEstimator:
    """A built-in strategy with these settings, and over them the arguments in the text.

    >>> build_strategy("normalize(method=robust)", context="site", method="center")
    ContextualNormalizer(context='site', method='robust')
    """
    name = split_call(text)[0].casefold()
    strategy = BUILT_IN[name](**settings)
    arguments = construct(dict, text, "strategy")
    allowed = [key for key in strategy.get_params(deep=False) if key not in _RESERVED]
    for key in arguments:
        if key not in allowed:
            raise ValueError(
                f"The strategy {name!r} takes no {key!r}; {nearest_names(key, allowed)}."
            )
    return strategy.set_params(**arguments)


def load_plugin(item: Any) -> tuple[str, ContextualTransformer]:
    """A strategy's name in a table, and the strategy, from text, a class or an instance."""
    name = None
    if isinstance(item, str):
        name, kind = find_plugin(split_call(item)[0], BUILT_IN)
        item = construct(kind, item, "strategy") if is_strategy_class(kind) else kind
    elif is_strategy_class(item):
        item = construct(item, item.__name__, "strategy")
    if not isinstance(item, ContextualTransformer):
        raise ValueError(f"A strategy must be a subclass of ContextualTransformer; got {item!r}.")
    refuse_withdrawn_hooks(type(item))
    # A subclass of a built-in strategy does not take over its name.
    name = name or vars(type(item)).get("name")
    name = item.name if isinstance(name, property) else name
    return name or re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", type(item).__name__).lower(), item

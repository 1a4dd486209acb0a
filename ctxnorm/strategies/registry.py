"""Strategies by name: the built-in ones, and plug-ins from a file, a module or an entry point."""

import pkgutil
import re
from collections.abc import Iterable
from importlib.metadata import entry_points
from pathlib import Path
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
from ctxnorm.strategies.plugin_files import run_file
from ctxnorm.strategies.selector import ContextualSelector
from ctxnorm.strategies.weighter import ContextualWeighter

#: The group under which a package offers its strategies.
ENTRY_POINTS = "ctxnorm.strategies"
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


def is_strategy_class(item: Any) -> bool:
    """Whether it is a subclass of `ContextualTransformer`, and not an instance."""
    return isinstance(item, type) and issubclass(item, ContextualTransformer)


def find_plugin(
    text: str, built_in: Iterable[str], what: str = "strategy"
) -> tuple[str | None, Any]:
    """What ``FILE.py:NAME``, ``MODULE:NAME`` or an entry point stands for.

    Only an entry point comes with a name of its own. `built_in` and `what` word the errors.
    """
    installed = entry_points(group=ENTRY_POINTS)
    place, _, attribute = text.rpartition(":")
    if text.endswith(".py"):
        raise ValueError(f"Name the strategy's class too, as in '{text}:MyStrategy'.")
    if not place and text not in installed.names:
        nearest = nearest_names(text, [*built_in, *installed.names])
        raise ValueError(f"There is no strategy {text!r} ({nearest}); give yours as FILE.py:CLASS.")
    try:
        if not place:
            return text, installed[text].load()
        module = run_file(Path(place)) if place.endswith(".py") else pkgutil.resolve_name(place)
    except Exception as error:
        raise ValueError(
            f"The {what} {text!r} cannot be loaded: {type(error).__name__}: {error}"
        ) from error
    if not hasattr(module, attribute):
        classes = [name for name, value in vars(module).items() if is_strategy_class(value)]
        kind = "class"
        if what != "strategy":
            kind, classes = what, [name for name in vars(module) if not name.startswith("_")]
        raise ValueError(
            f"{place} has no {kind} {attribute!r}; {nearest_names(attribute, classes)}."
        )
    return None, getattr(module, attribute)

"""The strategies of an ablation: which they are, and in what order they run."""

import re
from typing import Any, NamedTuple

from ctxnorm.core.columns import as_list
from ctxnorm.strategies.base import ContextualTransformer
from ctxnorm.strategies.harmonizer import ContextualHarmonizer
from ctxnorm.strategies.registry import BUILT_IN, built_in_name, load_plugin

PAPER_STRATEGIES = ("normalize", "weight", "expand")
#: These wrap the classifier, innermost first. All others transform the features.
WRAPPERS = ("select", "adjust")
MOST_STRATEGIES = 8


class Strategies(NamedTuple):
    names: list[str]  # in the order applied
    plugins: dict[str, ContextualTransformer]
    texts: dict[str, str]  # how the user wrote the built-in ones, with their arguments


def choose_strategies(chosen: Any, *, has_covariates: bool = False) -> Strategies:
    """The paper's three and whatever else is named; or, if any of the three is named, just those.

    "none" counts as naming them: it leaves all three out.
    """
    built_in: dict[str, str] = {}
    plugins: dict[str, ContextualTransformer] = {}
    taken = {*BUILT_IN, "none", "auto"}
    for item in as_list(chosen):
        if name := "none" if str(item).strip().casefold() == "none" else built_in_name(item):
            built_in[name] = item
            continue
        name, plugin = load_plugin(item)
        if name in (*taken, *plugins) or not re.fullmatch(r"[\w.-]+", name):
            raise _needs_name(name)
        plugins[name] = plugin
    if has_covariates and not any(
        isinstance(each, ContextualHarmonizer) for each in plugins.values()
    ):
        built_in.setdefault("harmonize", "harmonize")
    if not built_in.keys() & {*PAPER_STRATEGIES, "none"}:
        built_in |= {name: name for name in PAPER_STRATEGIES}
    names = [name for name in _order(plugins) if name in built_in or name in plugins]
    if not 1 <= len(names) <= MOST_STRATEGIES:
        raise ValueError(
            f"An ablation takes 1 to {MOST_STRATEGIES} strategies, since each doubles the "
            f"work; got {len(names)}."
        )
    return Strategies(names, plugins, built_in)


def _needs_name(name: str) -> ValueError:
    return ValueError(
        f"A strategy needs a name of its own, of letters, digits and underscores; "
        f"got {name!r}. Set `name` in its class."
    )


def _order(plugins: dict[str, ContextualTransformer]) -> list[str]:
    def followers(leader: str | None) -> list[str]:
        direct = [name for name, plugin in plugins.items() if plugin.after == leader]
        return [name for first in direct for name in (first, *followers(first))]

    order = followers(None)
    for name in BUILT_IN:
        if name not in WRAPPERS:
            order += [name, *followers(name)]
    for name, plugin in plugins.items():
        if name not in order:
            raise ValueError(
                f"The strategy {name!r} is to run after {plugin.after!r}, which is not a "
                "transforming strategy of this run that comes before it."
            )
    return [*order, *WRAPPERS]

"""Finding a researcher's own strategy: in a file, a module or a package's entry point."""

import pkgutil
from collections.abc import Iterable
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from ctxnorm.core.messages import nearest_names
from ctxnorm.strategies.base import ContextualTransformer
from ctxnorm.strategies.plugin_files import run_file

ENTRY_POINTS = "ctxnorm.strategies"


def is_strategy_class(item: Any) -> bool:
    return isinstance(item, type) and issubclass(item, ContextualTransformer)


def find_plugin(
    text: str, built_in: Iterable[str], what: str = "strategy"
) -> tuple[str | None, Any]:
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

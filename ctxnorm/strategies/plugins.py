"""Finding a researcher's own strategy: in a file, a module or a package's entry point."""

import importlib.util
import pkgutil
import re
import sys
import uuid
from collections.abc import Iterable
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

from ctxnorm.estimator_text import construct, split_call
from ctxnorm.messages import nearest_names
from ctxnorm.strategies.base import ContextualTransformer

ENTRY_POINTS = "ctxnorm.strategies"


def load_plugin(item: Any, built_in: Iterable[str] = ()) -> tuple[str, ContextualTransformer]:
    """A strategy's name in the table, and the strategy, from text, a class or an instance."""
    name = None
    if isinstance(item, str):
        name, kind = _find(split_call(item)[0], built_in)
        item = construct(kind, item, "strategy") if _is_strategy_class(kind) else kind
    elif _is_strategy_class(item):
        item = construct(item, item.__name__, "strategy")
    if not isinstance(item, ContextualTransformer):
        raise ValueError(f"A strategy must be a subclass of ContextualTransformer; got {item!r}.")
    # A subclass of a built-in strategy does not take over its name.
    name = name or vars(type(item)).get("name")
    return name or re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", type(item).__name__).lower(), item


def _is_strategy_class(item: Any) -> bool:
    return isinstance(item, type) and issubclass(item, ContextualTransformer)


def _find(text: str, built_in: Iterable[str]) -> tuple[str | None, Any]:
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
        module = _run_file(Path(place)) if place.endswith(".py") else pkgutil.resolve_name(place)
    except Exception as error:
        raise ValueError(
            f"The strategy {text!r} cannot be loaded: {type(error).__name__}: {error}"
        ) from error
    if not hasattr(module, attribute):
        classes = [name for name, value in vars(module).items() if _is_strategy_class(value)]
        raise ValueError(
            f"{place} has no class {attribute!r}; {nearest_names(attribute, classes)}."
        )
    return None, getattr(module, attribute)


def _run_file(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"_strategy_{uuid.uuid4().hex}", path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    finally:
        # Classes of a module that cannot be imported are pickled whole, so workers need no file.
        del sys.modules[spec.name]
    return module

"""Checks for the author of a strategy."""

from typing import Any

from ctxnorm.strategies.checks import find_faults
from ctxnorm.strategies.registry import load_plugin

__all__ = ["check_strategy"]


def check_strategy(strategy: Any) -> None:
    """Raise an AssertionError that lists the strategy's faults, if it has any.

    On small made-up tables, it looks for:

    - a misspelt hook or declaration, such as ``estimate_contexts``, which would never be called;
    - a leak: a row's output changes with the other rows that are transformed, with rows that were
      transformed before, or with its own class;
    - dependence on the order of the training rows or of the transformed rows;
    - a training context that comes out differently once it is renamed, and so is new;
    - changed input;
    - NaN or infinite output for finite input, also for a constant feature and a one-row context;
    - output that differs between two equal runs.

    Parameters
    ----------
    strategy : ContextualTransformer subclass or instance, or text such as "my_file.py:MyStrategy"

    Raises
    ------
    AssertionError
        With a line for each fault.

    Examples
    --------
    >>> from ctxnorm import ContextualTransformer
    >>> class Leaky(ContextualTransformer):
    ...     def transform_context(self, X, estimate):
    ...         return X - X.mean(axis=0)
    >>> check_strategy(Leaky)  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    AssertionError: Leaky has 1 fault:
    - leak: a row's output changes with the other rows of the same call. ...
    """
    strategy = load_plugin(strategy)[1]
    if faults := find_faults(strategy):
        count = f"{len(faults)} fault{'s' * (len(faults) > 1)}"
        lines = [f"{type(strategy).__name__} has {count}:", *faults]
        raise AssertionError("\n- ".join(lines)) from next(filter(None, faults.values()), None)

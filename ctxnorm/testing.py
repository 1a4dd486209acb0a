"""Checks for the author of a strategy."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from ctxnorm.evaluation.setup.classifiers import seeded
from ctxnorm.messages import collect_warnings
from ctxnorm.strategies.registry import load_plugin

__all__ = ["check_strategy"]

_FEATURES = ["x1", "x2", "x3"]


def check_strategy(strategy: Any) -> None:
    """Raise an AssertionError that lists the strategy's faults, if it has any.

    On small made-up tables, it looks for:

    - a leak: a row's output changes with the other rows that are transformed, with rows that were
      transformed before, or with its own class;
    - dependence on the order of the training rows or of the transformed rows;
    - changed input;
    - NaN or infinite output for finite input, also for a constant feature and a one-row context;
    - output that differs between two equal runs.

    Parameters
    ----------
    strategy : ContextualTransformer subclass or instance, or text such as "my_file.py:MyStrategy"

    Examples
    --------
    >>> from ctxnorm import ContextualTransformer
    >>> class Leaky(ContextualTransformer):
    ...     def fit_arrays(self, X, context, y):
    ...         pass
    ...     def transform_arrays(self, X, context):
    ...         return X - X.mean(axis=0)
    >>> check_strategy(Leaky)  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    AssertionError: Leaky has 1 fault:
    - leak: a row's output changes with the other rows of the same call. ...
    """
    probe = _Probe(load_plugin(strategy)[1])
    faults: dict[str, Exception | None] = {}
    with collect_warnings(), np.errstate(all="ignore"):
        for check in _CHECKS:
            try:
                if fault := check(probe):
                    faults[fault] = None
            except Exception as error:
                faults[_describe(error)] = error
            # Where two equal runs differ, every later comparison would too.
            if faults and check is _repeats:
                break
    if faults:
        count = f"{len(faults)} fault{'s' * (len(faults) > 1)}"
        lines = [f"{type(probe.strategy).__name__} has {count}:", *faults]
        raise AssertionError("\n- ".join(lines)) from next(filter(None, faults.values()), None)


class _Probe:
    def __init__(self, strategy: Any) -> None:
        self.strategy = seeded(strategy, 0).set_params(context="context")
        random = np.random.default_rng(0)
        self.train, self.y = _sample(random, 90)
        self.test, _ = _sample(random, 30)
        self.order = random.permutation(len(self.train))

    def fresh(self) -> Any:
        return copy.deepcopy(self.strategy)

    def fitted(self) -> Any:
        return self.fresh().fit(self.train.copy(), self.y.copy())


def _sample(random: np.random.Generator, n_rows: int) -> tuple[pd.DataFrame, np.ndarray]:
    context, y = random.permutation(n_rows) % 3, random.permutation(n_rows) % 2
    values = random.uniform(1, 2, (n_rows, 3)) * (1 + context[:, None]) + y[:, None]
    return pd.DataFrame(values, columns=_FEATURES).assign(context=context), y


def _output(fitted: Any, rows: pd.DataFrame) -> np.ndarray:
    return np.asarray(fitted.transform(rows.copy()), dtype=np.float64)


def _differ(first: Any, second: Any) -> bool:
    return not np.allclose(first, second, rtol=1e-7, atol=1e-9, equal_nan=True)


def _repeats(probe: _Probe) -> str | None:
    if _differ(_output(probe.fitted(), probe.test), _output(probe.fitted(), probe.test)):
        return "chance: two equal runs differ. Take a random_state, and keep no global state."
    return None


def _keeps_input(probe: _Probe) -> str | None:
    train, y, test = probe.train.copy(), probe.y.copy(), probe.test.copy()
    probe.fresh().fit(train, y).transform(test)
    if not (train.equals(probe.train) and test.equals(probe.test) and np.array_equal(y, probe.y)):
        return _CHANGED_INPUT
    return None


def _stays_finite(probe: _Probe) -> str | None:
    lonely = probe.train.assign(context=[3, *probe.train["context"][1:]])
    for case, train in (
        ("ordinary rows", probe.train),
        ("zero and negative values", probe.train.assign(x1=(probe.train["x1"] - 3).round())),
        ("a constant feature", probe.train.assign(x1=1.0)),
        ("a context with one row", lonely),
    ):
        if not np.isfinite(_output(probe.fresh().fit(train, probe.y.copy()), train)).all():
            return f"NaN output: {case} gave NaN or infinity."
    return None


def _keeps_rows_apart(probe: _Probe) -> str | None:
    together = _output(probe.fitted(), probe.test)
    disturbed = probe.test.copy()
    disturbed.loc[10:, _FEATURES] *= -100
    if _differ(together[:10], _output(probe.fitted(), disturbed)[:10]) or _differ(
        together[:10], _output(probe.fitted(), probe.test[:10])
    ):
        return (
            "leak: a row's output changes with the other rows of the same call. Learn every "
            "statistic in fit_arrays."
        )
    return None


def _forgets_test_rows(probe: _Probe) -> str | None:
    used = probe.fitted()
    _output(used, probe.test.assign(x1=probe.test["x1"] * 100))
    if _differ(_output(used, probe.test), _output(probe.fitted(), probe.test)):
        return "leak: it keeps learning from the rows that it transforms."
    return None


def _hides_labels(probe: _Probe) -> str | None:
    at_once = probe.fresh().fit_transform(probe.train.copy(), probe.y.copy())
    if _differ(at_once, _output(probe.fitted(), probe.train)):
        return "leak: fit_transform differs from fit and transform, so a row can see its own class."
    return None


def _ignores_row_order(probe: _Probe) -> str | None:
    expected = _output(probe.fitted(), probe.train)
    refitted = probe.fresh().fit(probe.train.iloc[probe.order], probe.y[probe.order])
    if _differ(expected, _output(refitted, probe.train)):
        return "row order: the output changes with the order of the training rows."
    if _differ(expected[probe.order], _output(probe.fitted(), probe.train.iloc[probe.order])):
        return "row order: the output changes with the order of the transformed rows."
    return None


def _describe(error: Exception) -> str:
    if "read-only" in str(error):
        return _CHANGED_INPUT
    return f"error: {type(error).__name__}: {error}"


_CHANGED_INPUT = "changed input: it writes to the arrays that it is given. Work on a copy."
_CHECKS: tuple[Callable[[_Probe], str | None], ...] = (
    _repeats,
    _keeps_input,
    _stays_finite,
    _keeps_rows_apart,
    _forgets_test_rows,
    _hides_labels,
    _ignores_row_order,
)

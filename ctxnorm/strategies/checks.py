"""Looking for a strategy's faults on small made-up tables."""

import copy
import inspect
import re
from collections.abc import Callable
from difflib import get_close_matches
from types import CodeType
from typing import Any

import numpy as np
import pandas as pd

from ctxnorm.core.estimator_text import seeded
from ctxnorm.core.messages import collect_warnings
from ctxnorm.strategies.base import ContextualTransformer
from ctxnorm.strategies.disclosure import USES_NEW_ROWS, disclosures
from ctxnorm.strategies.hooks import HOOKS

_FEATURES = ["x1", "x2", "x3"]
_DECLARATIONS = ("needs_labels", "uses_test_rows", "assumes_class_mix", "needs_known_contexts")


def find_faults(strategy: Any) -> dict[str, Exception | None]:
    """Each fault in words, with the error that showed it, if one did."""
    # Every other fault could follow from these.
    if misspelt := _misspellings(type(strategy)):
        return dict.fromkeys(misspelt)
    probe = _Probe(strategy)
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
    return faults


def _misspellings(kind: type) -> list[str]:
    """Members that nothing uses, whose names are near a hook or declaration that is not set."""
    own: dict[str, Any] = {}
    for base in reversed(kind.__mro__):
        if base.__module__.partition(".")[0] not in ("ctxnorm", "sklearn", "builtins"):
            own |= {name: member for name, member in vars(base).items() if name[:2] != "__"}
    functions = [inspect.unwrap(getattr(kind, name)) for name in own]
    used = {
        name for each in filter(inspect.isfunction, functions) for name in _names(each.__code__)
    }
    unset = [name for name in (*HOOKS, *_DECLARATIONS) if name not in own]
    found = []
    for name in own:
        # scikit-learn gives each subclass methods such as set_fit_request.
        is_idle = name not in used and not hasattr(ContextualTransformer, name)
        if is_idle and (meant := _meant(name, getattr(kind, name), unset)):
            what = "hook" if meant in HOOKS else "declaration"
            found.append(f"misspelt {what}: nothing uses {name}. Rename it to {meant}.")
    return found


def _names(code: CodeType) -> set[str]:
    """The attributes that a function reads, also in its inner functions."""
    inner = [each for each in code.co_consts if isinstance(each, CodeType)]
    return set(code.co_names).union(*map(_names, inner))


def _meant(name: str, member: Any, unset: list[str]) -> str | None:
    """By its spelling, or for a method by its verb and its number of arguments."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower().strip("_")
    alike = [each for each in unset if (each in HOOKS) == callable(member)]
    if close := get_close_matches(words, alike, n=1, cutoff=0.8):
        return close[0]
    for hook in alike if inspect.isfunction(member) else ():
        n_arguments = getattr(ContextualTransformer, hook).__code__.co_argcount
        if words.split("_")[0] == hook.split("_")[0] and member.__code__.co_argcount == n_arguments:
            return hook
    return None


class _Probe:
    def __init__(self, strategy: Any) -> None:
        self.strategy = seeded(strategy, 0)
        # Columns that it names are those of the user's table.
        own = {"context": "context", "bins": None, "passthrough": None, "keep_context": False}
        self.strategy.set_params(
            **{key: own[key] for key in own.keys() & {"context", *strategy.get_params()}}
        )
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
    if probe.strategy.uses_test_rows:
        return None
    together = _output(probe.fitted(), probe.test)
    disturbed = probe.test.copy()
    disturbed.loc[10:, _FEATURES] *= -100
    if _differ(together[:10], _output(probe.fitted(), disturbed)[:10]) or _differ(
        together[:10], _output(probe.fitted(), probe.test[:10])
    ):
        return (
            "leak: a row's output changes with the other rows of the same call. Learn every "
            "statistic in fit_reference or estimate_context, or declare uses_test_rows."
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


def _treats_new_contexts_alike(probe: _Probe) -> str | None:
    if "unseen" in probe.strategy.get_params():
        probe = copy.copy(probe)
        probe.strategy = probe.fresh().set_params(unseen="estimate")
    rows = probe.train[probe.train["context"] == 0]
    with disclosures() as statements:
        renamed = _output(probe.fitted(), rows.assign(context=9))
    # A built-in strategy may tell a training context's effect from its classes with their labels.
    has_own_estimates = "estimate_context" in probe.strategy._worker().overridden
    has_help = probe.strategy.needs_labels and not has_own_estimates
    if (
        USES_NEW_ROWS in statements
        and not has_help
        and _differ(renamed, _output(probe.fitted(), rows))
    ):
        return (
            "new contexts: a training context comes out differently under a new name, so what "
            "was learned in training does not reach new contexts. Learn what all contexts share "
            "in fit_reference, and let estimate_context treat every context alike."
        )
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
    _treats_new_contexts_alike,
)

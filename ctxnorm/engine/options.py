"""The settings of one ablation."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import PredefinedSplit

from ctxnorm.core.contexts import UNSEEN
from ctxnorm.core.messages import check_choice, check_count
from ctxnorm.core.roles import Request
from ctxnorm.statistics.measures import TASKS
from ctxnorm.statistics.scorers import check_scoring
from ctxnorm.strategies.normalizing.baseline import is_label

#: What a record of the run shows for such splits. The predictions hold their test rows.
LISTED_ROWS = "<listed rows>"
#: Called with the work done and the work in all.
Progress = Callable[[int, int], None]


@dataclass(frozen=True, kw_only=True)
class Options(Request):
    """The arguments of `ctxnorm.ablate` that decide the result, which its docstring explains."""

    repeats: int = 1
    cv: Any = None
    seed: int = 0
    classifier: Any = None
    classifier_seeds: int = 1
    k: int | None = None
    metric: Any = None
    same_class_mix: bool = False
    scoring: Any = "accuracy"
    strategy: Any = None
    method: str = "zscore"
    shrinkage: float | str = 0.0
    unseen: str | None = None

    def __post_init__(self) -> None:
        check_count("folds", self.folds, least=2)
        check_count("repeats", self.repeats, least=1)
        check_count("seed", self.seed, least=0)
        check_count("classifier_seeds", self.classifier_seeds, least=1)
        check_scoring(self.scoring)
        if self.task is not None:
            check_choice("task", self.task, TASKS)
        if self.unseen is not None:
            check_choice("unseen", self.unseen, UNSEEN)
        if self.split is not None and self.cv is not None:
            raise ValueError("split and cv both say how to split the rows: give one of them.")
        if self.time is not None and self.cv is not None:
            raise ValueError("time and cv both say how to split the rows: give one of them.")
        if self.time is not None and self.repeats > 1:
            raise ValueError("repeats cannot go with time, whose splits are not drawn at random.")
        has_folds = self.repeats > 1 or self.folds != Options.folds
        if has_folds and (self.split is not None or self.cv is not None):
            raise ValueError("folds and repeats cannot go with split or cv, which give the splits.")
        if self.seed + self.classifier_seeds > 2**32:
            raise ValueError(f"seed must be below 2**32; got {self.seed}.")
        if self.drop_baseline and not is_label(self.baseline):
            raise ValueError("drop_baseline needs the reference classes: name them as baseline.")
        if self.holdout_contexts and self.group is not None:
            raise ValueError("Holding out contexts makes the context the group: drop the group.")

    def as_json(self) -> dict[str, Any]:
        plain = {field.name: getattr(self, field.name) for field in fields(self)}
        if lists_rows(self.cv):
            plain["cv"] = LISTED_ROWS
        return {name: json_value(value) for name, value in plain.items()}


@dataclass(frozen=True)
class Running:
    """The arguments of `ctxnorm.ablate` that say where the work is done, and change no result."""

    jobs: int = 1
    scheduler: str | None = None
    progress: Progress | None = None

    def __post_init__(self) -> None:
        jobs = self.jobs
        if not isinstance(jobs, Integral) or isinstance(jobs, bool) or (jobs < 1 and jobs != -1):
            raise ValueError(f"jobs must be a whole number of at least 1, or -1; got {jobs!r}.")


def lists_rows(cv: Any) -> bool:
    """Whether `cv` gives the rows of each split outright, not a rule for choosing them."""
    return isinstance(cv, PredefinedSplit) or (
        isinstance(cv, Iterable) and not hasattr(cv, "split")
    )


def json_value(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    if isinstance(value, pd.DataFrame):
        return f"<table of {len(value)} rows>"
    if isinstance(value, Mapping):
        return {str(key): json_value(item) for key, item in value.items()}
    if isinstance(value, np.ndarray) and value.size > 100:
        return f"<{value.size} values>"
    if isinstance(value, list | tuple | np.ndarray | pd.Index):
        return [json_value(item) for item in value]
    if callable(value) and hasattr(value, "__qualname__"):
        return value.__qualname__
    return " ".join(repr(value).split())

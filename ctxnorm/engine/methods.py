"""A method of a comparison: exactly the steps that it lists, then its classifier."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor

from ctxnorm.auto.classifier import AutoContextClassifier
from ctxnorm.classifiers.neighbors import NearestNeighborClassifier
from ctxnorm.core.columns import Columns, as_list
from ctxnorm.core.contexts import UNSEEN
from ctxnorm.core.estimator_text import estimator_from_text, seeded, split_call
from ctxnorm.core.messages import check_choice, warn
from ctxnorm.core.roles import Problem
from ctxnorm.engine.classifiers import model_from_text
from ctxnorm.engine.controls import AUTO, NONE
from ctxnorm.engine.options import Options
from ctxnorm.engine.plan import Path as Steps
from ctxnorm.engine.plan import Plan
from ctxnorm.engine.strategy_order import WRAPPERS, Strategies
from ctxnorm.engine.strategy_settings import regressor_from, strategy_estimators
from ctxnorm.engine.twins import is_idle
from ctxnorm.jobs.compare.suite import SETTING_KEYS, Entry
from ctxnorm.statistics.splitters import Split
from ctxnorm.strategies.base import ContextualTransformer
from ctxnorm.strategies.checks import find_faults
from ctxnorm.strategies.normalizer import ContextualNormalizer
from ctxnorm.strategies.plugins import is_strategy_class
from ctxnorm.strategies.registry import build_strategy, built_in_name, load_plugin

#: One z-score for all contexts, as in the ablation's control:global.
SCALE = "scale"


class BlindStep(ContextualTransformer):
    """A scikit-learn transformer of the features, while the context travels beside them."""

    assumes_class_mix = False

    def __init__(self, transformer: Any, *, passthrough: Columns = None) -> None:
        self.transformer = transformer
        self.passthrough = passthrough

    def fit_reference(self, X: np.ndarray, context: np.ndarray, y: np.ndarray | None) -> None:
        self.transformer_ = clone(self.transformer).fit(X.copy(), y)

    def transform_context(self, X: np.ndarray, estimate: Any) -> np.ndarray:
        output = self.transformer_.transform(X.copy())
        return np.asarray(output.toarray() if sparse.issparse(output) else output)


@dataclass(frozen=True)
class Method:
    """An entry with its files loaded and its settings checked, but not yet tied to a table."""

    entry: Entry
    #: By name: a built-in strategy's text, a plug-in or a scikit-learn transformer.
    steps: dict[str, Any]
    classifier: Any

    @property
    def name(self) -> str:
        return self.entry.name

    @property
    def settings(self) -> dict[str, Any]:
        """The options in which it departs from a table's."""
        model = self.classifier
        named = model if isinstance(model, str) else {type(model).__name__: model}
        # The table's k and metric are for those methods that have neighbours.
        unset = {} if _is_nearest_neighbor(model) else {"k": None, "metric": None}
        return unset | self.entry.given(SETTING_KEYS) | {"classifier": named}


class MethodPlan(Plan):
    """One method on one table, as the single variant of a plan."""

    def __init__(self, method: Method, problem: Problem, options: Options) -> None:
        """The options hold the method's `settings`."""
        super().__init__(problem, options)
        self.problem = problem
        self.is_raw = "pipeline" in method.entry.keys
        self.strategies, self.keeps_scores = list(method.steps), self.measure.needs is not None
        self.variant = "+".join(method.steps) or NONE if self.auto is None else AUTO
        self.variants = {self.variant: tuple(method.steps)}
        for name, step in method.steps.items():
            self.estimators[name] = self._estimator(name, step)

    def idle(self, splits: list[Split]) -> list[str]:
        """The steps that cannot act."""
        steps = self.strategies
        return [name for name in steps if is_idle(self.estimators[name], self.problem, splits)]

    @property
    def tasks(self) -> list[str]:
        return [self.variant]

    def path(self, variant: str) -> Steps:
        if self.is_raw:
            return ()
        if variant == AUTO and self.strategies:
            return ("step:encode", "step:impute", *self.strategies)
        return super().path(variant)

    def dropped(self, variant: str, classifier: str) -> list[str]:
        return [] if self.is_raw else super().dropped(variant, classifier)

    def _estimator(self, name: str, step: Any) -> BaseEstimator:
        if step == SCALE:
            return self.estimators["control:scale"]
        if not isinstance(step, str | ContextualTransformer):
            return BlindStep(seeded(step, self.options.seed), passthrough=self.roles.carried)
        key = built_in_name(step) or "plug-in"
        has_rows = self.problem.references is not None or hasattr(self.options.baseline, "columns")
        if key == "normalize" and has_rows and name != self.strategies[0]:
            raise ValueError("Baseline rows need normalize as the first step.")
        named: dict[str, Any] = {key: step}
        one = Strategies([key], *([{}, named] if isinstance(step, str) else [named, {}]))
        return strategy_estimators(self.problem, self.options, one)[key]


def load_method(entry: Entry) -> Method:
    keys, steps = entry.keys, dict[str, Any]()
    with entry.checking("strategy"):
        for item in as_list(keys.get("strategy")):
            if str(item).strip().casefold() != NONE:
                name, step = _step(_located(item, entry.folder))
                steps[name if name not in steps else f"{name}#{len(steps) + 1}"] = step
        wrappers = [name for name in steps if name.partition("#")[0] in WRAPPERS]
        if wrappers != [name for name in list(steps)[-len(wrappers) :] if name in WRAPPERS]:
            raise ValueError("select and adjust wrap the classifier, so they come last, once each.")
    if "pipeline" in keys and (steps or "classifier" in keys):
        raise entry.mistake("pipeline", "It stands alone, without a strategy or a classifier.")
    key = "pipeline" if "pipeline" in keys else "classifier"
    with entry.checking(key):
        classifier = _classifier(_located(keys.get(key, "nn"), entry.folder))
        if wrappers and _is_auto(classifier):
            raise ValueError("auto chooses select and adjust itself: leave them out.")
    _check_settings(entry, classifier)
    return Method(entry, steps, classifier)


def _located(item: Any, folder: Path) -> Any:
    """A text that names a file, with that file in the suite's folder."""
    if not isinstance(item, str) or ".py:" not in split_call(item)[0]:
        return item
    file, _, rest = item.strip().partition(".py:")
    return f"{folder / file}.py:{rest}"


def _step(item: Any) -> tuple[str, Any]:
    if isinstance(item, str):
        text = split_call(item)[0]
        if item.strip().casefold() == SCALE:
            return SCALE, SCALE
        if name := built_in_name(item):
            _check_parameters(build_strategy(item))
            return name, item
        if re.fullmatch(r"\w+(\.\w+)+", text) and not text.endswith(".py"):
            example = "sklearn.decomposition.PCA(n_components=5)"
            item = estimator_from_text(item, "transformer", {SCALE: None}, example)
    is_ours = isinstance(item, str | ContextualTransformer) or is_strategy_class(item)
    if not is_ours and isinstance(item, BaseEstimator) and hasattr(item, "transform"):
        _check_parameters(item)
        return type(item).__name__, item
    name, plugin = load_plugin(item)
    for fault in find_faults(plugin):
        warn(f"On made-up tables, check_strategy finds a fault in {name!r}: {fault}")
    # The names of the built-in strategies have a meaning to the engine.
    return f"{name} (plug-in)" if name in (*WRAPPERS, NONE, AUTO, "normalize") else name, plugin


def _classifier(given: Any) -> Any:
    """A short name stays text, since a numeric outcome makes a regressor of it."""
    if isinstance(given, list | tuple):
        if len(given) != 1:
            raise ValueError("A method has one classifier: give each a [[method]] of its own.")
        [given] = given
    model = model_from_text(given) if isinstance(given, str) else given
    if not (isinstance(model, BaseEstimator) and (is_classifier(model) or is_regressor(model))):
        raise ValueError(f"{given!r} is not a scikit-learn classifier or regressor.")
    _check_parameters(model)
    return given if isinstance(given, str) and split_call(given)[0].isidentifier() else model


def _check_parameters(estimator: Any) -> None:
    """What an estimator can tell of its arguments before it has seen any rows."""
    if isinstance(estimator, ContextualTransformer | AutoContextClassifier):
        check_choice("unseen", getattr(estimator, "unseen", UNSEEN[0]), UNSEEN)
    if hasattr(estimator, "_check_parameters"):
        estimator._check_parameters()
    elif hasattr(estimator, "_parameter_constraints") and type(estimator).__module__.startswith(
        "sklearn."
    ):
        estimator._validate_params()


def _check_settings(entry: Entry, classifier: Any) -> None:
    if not _is_nearest_neighbor(classifier):
        for key in entry.given(("k", "metric")):
            raise entry.mistake(key, "It is a setting of the classifier 'nn'.")
    check_settings(entry)


def check_settings(entry: Entry) -> None:
    """Those values that an estimator would refuse only when it is fitted."""
    for key, value in entry.given(("method", "shrinkage", "regressor", "k", "metric")).items():
        with entry.checking(key):
            if key == "regressor":
                regressor_from(value, 0)
            elif key in ("k", "metric"):
                argument = "n_neighbors" if key == "k" else key
                NearestNeighborClassifier(**{argument: value})._check_parameters()
            else:
                ContextualNormalizer(**{key: value})._check_parameters()


def _is_nearest_neighbor(classifier: Any) -> bool:
    if isinstance(classifier, str):
        return split_call(classifier)[0].casefold() == "nn"
    return type(classifier) is NearestNeighborClassifier


def _is_auto(classifier: Any) -> bool:
    if isinstance(classifier, str):
        return split_call(classifier)[0].casefold() == AUTO
    return isinstance(classifier, AutoContextClassifier)

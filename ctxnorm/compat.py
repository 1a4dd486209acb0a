"""The only place that knows the module paths of earlier releases, and their pickles."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

#: Where the names of each released module now stand, below ``ctxnorm``.
_MOVED = {
    "evaluation.ablation": "evaluation.judging.assembly",
    "evaluation.auto_row": "evaluation.judging.auto_row",
    "evaluation.calls": "estimator_text",
    "evaluation.catalog": "evaluation.setup.strategy_order",
    "evaluation.cautions": "evaluation.setup.cautions",
    "evaluation.classifiers": "evaluation.setup.classifiers",
    "evaluation.cluster": "evaluation.running.cluster",
    "evaluation.controls": "evaluation.judging.controls",
    "evaluation.engine": "evaluation.running.engine",
    "evaluation.findings": "evaluation.judging.findings",
    "evaluation.grid": "evaluation.running.grid",
    "evaluation.limits": "evaluation.setup.limits",
    "evaluation.notes": "evaluation.judging.notes",
    "evaluation.options": "evaluation.setup.options",
    "evaluation.plugins": "strategies.plugins",
    "evaluation.preparation": "evaluation.setup.encoding",
    "evaluation.problem": "evaluation.setup.roles",
    "evaluation.profiles": "evaluation.judging.profiles",
    "evaluation.settings": "evaluation.setup.strategy_settings",
    "evaluation.significance": "statistics.paired_tests",
    "evaluation.splits": "evaluation.setup.splits",
    "evaluation.summary": "evaluation.judging.summary",
    "evaluation.verdict": "evaluation.judging.verdict",
    "evaluation.workers": "evaluation.running.workers",
    "flags": "cli.flags",
    "kernels.grouped.places": "kernels.grouped.unchecked_access",
    "strategies.baseline": "strategies.normalizing.baseline",
    "strategies.continuous": "strategies.normalizing.regression",
    "strategies.effects": "strategies.normalizing.mixed_model",
    "strategies.forms": "strategies.normalizing.forms",
    "strategies.mixture": "strategies.normalizing.mixture",
    "strategies.quantiles": "strategies.normalizing.quantiles",
    "strategies.regressors": "strategies.normalizing.regressors",
    "strategies.scales": "strategies.normalizing.scales",
    "strategies.shares": "strategies.adjusting.class_shares",
    "strategies.shrinkage": "strategies.normalizing.shrinkage",
    "strategies.smoothing": "strategies.adjusting.smoothing",
    "strategies.strays": "strategies.normalizing.wild_cells",
    "strategies.trend": "strategies.normalizing.trend",
    "terminal": "cli.terminal",
}


class _ReleasedModules:
    """Makes a released path importable, for programs and for pickle, once nothing else has."""

    def find_spec(self, name: str, *where: Any) -> ModuleSpec | None:
        is_moved = name.startswith("ctxnorm.") and name.removeprefix("ctxnorm.") in _MOVED
        return ModuleSpec(name, self) if is_moved else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        home = _MOVED[module.__name__.removeprefix("ctxnorm.")]
        sys.modules[module.__name__] = import_module(f"ctxnorm.{home}")


def install() -> None:
    sys.meta_path.append(_ReleasedModules())


def upgraded_strategy(state: dict[str, Any]) -> dict[str, Any]:
    """The state of a pickled `ContextualTransformer`, as it is kept today."""
    from ctxnorm.strategies.base import EstimateList

    state = dict(state)
    if "_has_moments" in state and "_statistics" in state:
        state["_context_estimates"] = state.pop("_statistics")
        state["_pooled_estimate"] = state.pop("_overall")
    elif "_pooled_estimate" not in state and (pooled := state.pop("_pooled", None)) is not None:
        state["_pooled_estimate"] = EstimateList([pooled])
    return state

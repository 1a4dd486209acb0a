"""The only place that knows the module paths of earlier releases, and their pickles."""

import sys
from copy import copy, deepcopy
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NamedTuple

from ctxnorm.messages import collect_warnings

#: Where the names of each released module now stand, below ``ctxnorm``.
_MOVED = {
    "auto.model": "compat",
    "auto.rows": "auto.folds",
    "auto.steps": "compat",
    "evaluation.ablation": "evaluation.judging.assembly",
    "evaluation.auto_row": "evaluation.judging.summary",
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
    "evaluation.preparation": "encoding",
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
    "normalize_file": "files.normalize",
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
    "studies.benchmark.figure": "studies.released_benchmark",
    "studies.benchmark.methods": "studies.released_benchmark",
    "studies.benchmark.scoring": "studies.released_benchmark",
    "studies.benchmark.tasks": "studies.released_benchmark",
    "terminal": "cli.terminal",
}
_EMPTIED_PACKAGE = "ctxnorm.studies.benchmark"


class _ReleasedModules:
    """Makes a released path importable, for programs and for pickle, once nothing else has."""

    def find_spec(self, name: str, *where: Any) -> ModuleSpec | None:
        if name == _EMPTIED_PACKAGE:
            return ModuleSpec(name, None, is_package=True)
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


class Model:
    """Stands in for the parts of a released auto, which `upgrade_auto` turns into pipelines."""


Preparation = Correction = Model


class Knowledge(NamedTuple):
    statistics: Any
    factors: Any


def upgrade_auto(auto: Any) -> None:
    """Give an auto of release 0.1.0, just unpickled, pipelines that hold what it learned."""
    if "_models" not in vars(auto):
        return
    models, adapted, imputer = (vars(auto).pop(key) for key in ("_models", "_adapted", "_imputer"))
    auto._fewest_rows = {kind: model.fewest_rows for kind, model in models.items()}
    with collect_warnings():
        auto.pipelines_ = {
            kind: _pipeline(auto, deepcopy(model), imputer, adapted if kind == "new" else [])
            for kind, model in models.items()
        }


def _pipeline(auto: Any, model: Any, imputer: Any, adapted: list[Any]) -> Any:
    """Each step is fitted to made-up rows, to learn the columns, and then given the old state."""
    from ctxnorm.auto.candidates import Candidate
    from ctxnorm.auto.preparation import Preparation as Columns

    table, rows = _made_up_rows(auto)
    before, learner, after = (tuple(filter(None, part.split("+"))) for part in model.candidate[:3])
    pipeline = Candidate(before, learner[0], after).pipeline(Columns(auto), rows, 1.0)
    old, trained = model.preparation, copy(auto._encoder)
    trained.known = trained.known[: len(auto._training_rows)]
    encoder = auto._encoder if adapted else trained
    statistics, factors = old.known, list(model.correction.known)
    for _, more in adapted:
        statistics = statistics.extended(more.statistics) if old.by_context else statistics
        factors += list(more.factors)
    normalizer = {"_form": old.form, "_context_estimates": statistics, "_widest": old.widest}
    normalizer["_evidence"] = None  # The made-up rows must not be updated.
    if old.by_context:
        normalizer |= {"_encoder": copy(encoder), "n_contexts_": len(encoder)}
        normalizer["_n_adapted"] = len(encoder) - len(trained)
    states = {
        "impute": {key: vars(imputer)[key] for key in ("_donors", "_low", "_span", "_index")},
        before[0]: normalizer | {"_pooled_estimate": old.form.overall},
        "weight": {"weights_": old.weights},
    }
    y = auto.classes_[rows.classes]
    for name, step in pipeline.steps[:-1]:
        vars(step.fit(table, y)).update(states.get(name, {}))
        if name == "expand":
            step._joint_encoder = trained
        table = step.transform(table)
    _restore_adjuster(pipeline[-1].fit(table, y), model, copy(encoder), factors)
    return pipeline


def _restore_adjuster(adjuster: Any, model: Any, encoder: Any, factors: list[Any]) -> None:
    import numpy as np

    old, fresh = model.correction, adjuster.estimator_
    learners = {model.learner}
    if "select" in model.preparation.steps:
        learners, columns = {model.learner.pooled_, *model.learner.estimators_}, vars(fresh.pooled_)
        fresh.pooled_, fresh.estimators_ = model.learner.pooled_, model.learner.estimators_
        fresh._encoder = copy(encoder)
    else:
        adjuster.estimator_, columns = model.learner, vars(fresh)
    # They were fitted on arrays, and on the classes' codes.
    for learner in learners:
        learner.classes_ = adjuster.classes_[learner.classes_]
        for key in columns.keys() & {"feature_names_in_", "n_features_in_", "_other_names"}:
            setattr(learner, key, columns[key])
    adjuster.sharpness, adjuster.smoothing = old.sharpness, old.neighbors
    adjuster._sharpness, adjuster.mix_, adjuster._prior = old.sharpness, old.mix, old.mix
    adjuster._encoder, adjuster._factors = encoder, np.array(factors)
    if adjuster.method != "known":
        adjuster._factors[: len(old.known)] = np.nan


def _made_up_rows(auto: Any) -> tuple[Any, Any]:
    """A table with auto's columns, in which each training context and each class occurs."""
    import numpy as np
    import pandas as pd

    from ctxnorm.auto.folds import CodedRows

    encoder, sizes = auto._encoder, (len(auto._training_rows), len(auto.classes_))
    numbers = np.arange(2 * max(sizes))
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(len(numbers), auto.n_features_in_)))
    for level, at in enumerate(encoder.positions):
        values = encoder.known.get_level_values(level)[numbers % sizes[0]]
        frame[at] = np.append(encoder.edges[at], 1e300)[values] if at in encoder.edges else values
    frame.columns = getattr(auto, "feature_names_in_", auto._other_names or frame.columns)
    rows = CodedRows(numbers, numbers % sizes[0], numbers % sizes[1], numbers, numbers)
    return auto._as_fitted(frame), rows

"""Pickled autos of earlier releases, as they are kept today."""

from copy import copy, deepcopy
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pandas as pd

from ctxnorm.auto.candidates import Candidate
from ctxnorm.auto.candidates import Preparation as Columns
from ctxnorm.auto.folds import LabelledRows
from ctxnorm.core.messages import collect_warnings
from ctxnorm.migrations.strategies import upgrade_strategy
from ctxnorm.strategies.accumulator import KeptRows, RowMemory
from ctxnorm.strategies.imputer import NearestNeighborImputer


class Model:
    """Stands in for the parts of a released auto, which `give_pipelines` turns into pipelines."""


Preparation = Correction = Model


class Knowledge(NamedTuple):
    statistics: Any
    factors: Any


class NeverLearned:
    """Stands in for what `update` needs of the training rows, which the first pickles lack."""

    def measured(self, table: Any) -> NoReturn:
        raise ValueError("This model is from an earlier release: fit it again to use update.")


class Stream(NamedTuple):
    """A context's later rows in the second pickles. `memory` holds their keys in `table`."""

    memory: Any
    table: Any
    trained: float
    later: float
    has_forgotten: bool

    def upgraded(self, n_training_rows: int) -> RowMemory:
        keys, *rest = self.memory[:6]
        rows = self.table.loc[keys[:, 0]].reset_index(drop=True)
        fading = self.trained / n_training_rows if n_training_rows else 1 - self.has_forgotten
        return RowMemory._make([rows, *rest, self.later, fading])


def upgraded_auto(state: dict[str, Any]) -> dict[str, Any]:
    """The state of a pickled `AutoContextClassifier`, with all that its release lacked."""
    arguments = {"candidates": None, "scoring": None, "budget": "full", "independent_rows": False}
    state = arguments | state
    if "_training_rows" not in state or "_kept" in state:
        return state
    sizes = dict(enumerate(state["_training_rows"]))
    streams = state.pop("_streams", {})
    memories = {code: stream.upgraded(sizes.get(code, 0)) for code, stream in streams.items()}
    lacking = {"_preparation": NeverLearned(), "_calibrator": NeverLearned()}
    later = {"_kept": KeptRows(memories=memories), "_updated": frozenset(), "_is_validated": True}
    guards: dict[str, Any] = {"_familiarity": None, "_adapted_worth": {}, "_assurances": {}}
    return lacking | later | guards | state


def give_pipelines(auto: Any) -> None:
    """Give an auto of the first pickles, just loaded, pipelines that hold what it learned."""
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
    table, rows = _made_up_rows(auto)
    before, learner, after = (tuple(filter(None, part.split("+"))) for part in model.candidate[:3])
    pipeline = Candidate(before, learner[0], after).pipeline(Columns(auto), rows, 1.0)
    pipeline.steps.insert(0, ("impute", NearestNeighborImputer(auto.context)))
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
        upgrade_strategy(step)
        if name == "expand":
            step._joint_encoder = trained
        table = step.transform(table)
    _restore_adjuster(pipeline[-1].fit(table, y), model, copy(encoder), factors)
    return pipeline


def _restore_adjuster(adjuster: Any, model: Any, encoder: Any, factors: list[Any]) -> None:
    old, fresh = model.correction, adjuster.estimator_
    learners = {model.learner}
    if "select" in model.preparation.steps:
        learners, columns = {model.learner.pooled_, *model.learner.estimators_}, vars(fresh.pooled_)
        fresh.pooled_, fresh.estimators_ = model.learner.pooled_, model.learner.estimators_
        fresh._encoder, fresh._kept = copy(encoder), KeptRows(n_lost=len(encoder))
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
    adjuster._kept = KeptRows(n_lost=len(encoder))
    if adjuster.method != "known":
        adjuster._factors[: len(old.known)] = np.nan


def _made_up_rows(auto: Any) -> tuple[Any, Any]:
    """A table with auto's columns, in which each training context and each class occurs."""
    encoder, sizes = auto._encoder, (len(auto._training_rows), len(auto.classes_))
    numbers = np.arange(2 * max(sizes))
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(len(numbers), auto.n_features_in_)))
    for level, at in enumerate(encoder.positions):
        values = encoder.known.get_level_values(level)[numbers % sizes[0]]
        frame[at] = np.append(encoder.edges[at], 1e300)[values] if at in encoder.edges else values
    frame.columns = getattr(auto, "feature_names_in_", auto._other_names or frame.columns)
    rows = LabelledRows(numbers, numbers % sizes[0], numbers % sizes[1], numbers, numbers)
    return auto._as_fitted(frame), rows

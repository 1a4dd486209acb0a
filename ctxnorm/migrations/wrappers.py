"""Pickles of earlier releases' strategies that wrap a classifier, as they are kept today."""

from typing import Any

import numpy as np

from ctxnorm.strategies.accumulator import KeptRows

_LATER_ARGUMENTS_OF_THE_ADJUSTER = {
    "sharpness": None,
    "smooth_known": True,
    "min_rows": None,
    "max_training_rows": None,
    "shifts": False,
    "independent_rows": False,
    "calibrate": True,
}


def upgraded_wrapper(state: dict[str, Any]) -> dict[str, Any]:
    """The state of any `ContextualWrapper`. Without kept rows, it can update only new contexts."""
    if "_encoder" not in state or "_kept" in state:
        return state
    state, n_known = dict(state), len(state["_encoder"])
    sizes = np.zeros(state.pop("_n_trained", n_known), dtype=np.intp)
    return state | {
        "_training_rows": sizes,
        "_kept": KeptRows(n_lost=n_known),
        "_updated": frozenset(),
    }


def upgraded_adjuster(state: dict[str, Any]) -> dict[str, Any]:
    """The state of a pickled `ContextualAdjuster`, with all that its release lacked."""
    state = _LATER_ARGUMENTS_OF_THE_ADJUSTER | state
    if "_factors" not in state:
        return state
    lacking: dict[str, Any] = {"_shifts": None, "_placements": {}, "_adapted": (), "_stated": ()}
    return lacking | {"_confidence": None, "_signs": {}} | state


def upgraded_gate(state: dict[str, Any]) -> dict[str, Any]:
    """The state of a pickled `ContextualGate`, with the argument that its release lacked."""
    return {"soft": False} | state

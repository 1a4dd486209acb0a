"""Pickles of earlier releases' strategies that wrap a classifier, as they are kept today."""

from typing import Any

_LATER_ARGUMENTS_OF_THE_ADJUSTER = {
    "sharpness": None,
    "smooth_known": True,
    "min_rows": None,
    "max_training_rows": None,
    "shifts": False,
}


def upgraded_adjuster(state: dict[str, Any]) -> dict[str, Any]:
    """The state of a pickled `ContextualAdjuster`, with all that its release lacked."""
    state = _LATER_ARGUMENTS_OF_THE_ADJUSTER | state
    if "_factors" not in state:
        return state
    return {"_shifts": None, "_placements": {}, "_adapted": ()} | state

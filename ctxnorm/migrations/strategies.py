"""Pickled strategies of earlier releases, as they are kept today."""

from typing import Any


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

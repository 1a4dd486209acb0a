"""Which pipeline answers which rows of a call, and the account of that which a user reads."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from ctxnorm.auto.constants import FEWEST_CONTEXTS_TO_VALIDATE
from ctxnorm.strategies.gate import ContextualGate
from ctxnorm.strategies.row_memory import UNLABELLED

NOT_VALIDATED = (
    f"The answers in new contexts are not validated, which takes {FEWEST_CONTEXTS_TO_VALIDATE} "
    "training contexts. A context whose rows lie far from the training rows gets a z-score of its "
    "own, which assumes that it holds about the training mix of classes."
)
_REASONS = {
    "known": "It is a training context.",
    "new": "It is learned from its unlabelled rows.",
    "blind": "No use of the context gained more than noise would.",
    "fallback": "It gets the context-blind answer, having too few rows or unseen='global'.",
}
#: By whether the gate was validated, and then by whether the answer is the bold one.
_GATE_REASONS = {
    (True, True): "Its rows look like those of held-out contexts where the bold answer won.",
    (True, False): "Its rows look like those of held-out contexts where the safe answer won.",
    (False, True): "Its rows lie far from the training rows, so it gets a z-score of its own.",
    (False, False): "Its rows lie near the training rows, so they are left as they are.",
}


class Route(NamedTuple):
    """Rows of a call that one pipeline answers together."""

    #: The key of the pipeline.
    kind: str
    #: Their positions in the call.
    rows: np.ndarray
    #: What the pipeline is given, where they stand in that, and the labels that it has.
    table: Any
    asked: Any = slice(None)
    labels: np.ndarray | None = None

    @property
    def n_labelled(self) -> int:
        return 0 if self.labels is None else int((self.labels != UNLABELLED).sum())


def decision(
    route: Route, pipeline: Pipeline, name: str, record: pd.DataFrame
) -> dict[str, float | str]:
    """For a route of one context. `record` is the pipeline's line of the leaderboard, or none."""
    validated, trust, reason = not record.empty, np.nan, _REASONS[route.kind]
    if validated and route.kind != "fallback" and not record["context_steps"].iloc[0]:
        reason = _REASONS["blind"]
    if isinstance(gate := pipeline[-1], ContextualGate):
        rows = pipeline[:-1].transform(route.table) if len(pipeline) > 1 else route.table
        trust = float(gate.trust(rows).iloc[0])
        reason = _GATE_REASONS[validated, trust >= 0.5]
        if name.startswith("gate(") and " | " in name:
            name = name[len("gate(") : -1].split(" | ")[trust >= 0.5]
    if route.n_labelled:
        reason += f" Its labelled rows, {route.n_labelled} in all, correct that answer."
    return {
        "kind": route.kind,
        "pipeline": name,
        "trust": trust,
        "validated": validated,
        "accuracy": record["accuracy"].iloc[0] if validated else np.nan,
        "reason": reason,
    }

"""Which variants a figure shows, where it cannot show them all."""

from typing import NamedTuple

import pandas as pd

from ctxnorm.engine.controls import AUTO_BLIND, NONE, is_control
from ctxnorm.jobs.ablate.findings import Findings
from ctxnorm.jobs.ablate.verdict import CANNOT_ACT
from ctxnorm.report.words import has_twins

_MOST_VARIANTS = 24
#: The parts that rows play in a comparison.
BEFORE, TWIN, AFTER = NONE, "blind twin", "with strategies"


class Row(NamedTuple):
    """A row of the table."""

    classifier: str
    variant: str

    def __str__(self) -> str:
        return self.variant if self.classifier == self.variant else ", ".join(self)


def shown_variants(findings: Findings) -> list[str]:
    """In the table's order: none, the controls, those with a verdict, and the best of the rest."""
    measure = findings.measure
    scores = measure.sign * findings.table.groupby("variant", sort=False)[measure.name].mean()
    judged = {NONE, *findings.verdicts["variant"]}
    kept = {name for name in scores.index if name in judged or is_control(name)}
    rest = scores.drop(list(kept)).sort_values(ascending=False, kind="stable")
    kept.update(rest.index[: max(_MOST_VARIANTS - len(kept), 0)])
    return [name for name in scores.index if name in kept]


def contrasts(findings: Findings) -> list[tuple[Row, Row]]:
    """For each classifier: none, and all the strategies that can act. Scores play no part.

    A classifier without a `none` row takes the first one in the table.
    """
    rows = list(map(Row, findings.table["classifier"], findings.table["variant"]))
    verdicts = findings.verdicts[findings.verdicts["verdict"] != CANNOT_ACT]
    judged = set(map(Row, verdicts["classifier"], verdicts["variant"]))
    pairs = []
    for classifier in dict.fromkeys(row.classifier for row in rows):
        own = [row for row in rows if row.classifier == classifier]
        fullest = max(
            [row for row in own if row.variant != NONE] or own,
            key=lambda row: (row in judged, not is_control(row.variant), row.variant.count("+")),
        )
        pairs.append((next((row for row in own + rows if row.variant == NONE), fullest), fullest))
    return pairs


def comparisons(findings: Findings) -> list[dict[str, Row]]:
    """Each of `contrasts` by part, with the twin where that is a further row of the table."""
    twins = {}
    if has_twins(findings):
        twins = findings.verdicts.set_index(["classifier", "variant"])["twin"].to_dict()
    found = []
    for before, after in contrasts(findings):
        twin = after._replace(variant=twins.get(after, ""))
        between = {} if twin.variant in ("", NONE, AUTO_BLIND) else {TWIN: twin}
        found.append({BEFORE: before, **between, AFTER: after})
    return found


def predictions_of(findings: Findings, row: Row) -> pd.DataFrame:
    predictions = findings.predictions
    of_variant = predictions[predictions["variant"] == row.variant]
    return of_variant[of_variant["classifier"] == row.classifier]

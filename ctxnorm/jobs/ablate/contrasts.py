"""Which rows of the table the figures set against each other, and what their predictions show."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.metrics import auc, roc_curve

from ctxnorm.engine.controls import AUTO_BLIND, NONE, is_control
from ctxnorm.jobs.ablate.findings import Findings, score_columns
from ctxnorm.jobs.ablate.verdict import CANNOT_ACT
from ctxnorm.report.reliability import reliability_table
from ctxnorm.statistics.measures import MEASURES, REGRESS, Measure
from ctxnorm.statistics.paired_tests import ALPHA, wilson_interval

#: The parts that rows play in a comparison.
BEFORE, TWIN, AFTER = NONE, "blind twin", "with strategies"
#: ROC curves are averaged at these false positive rates, which also bounds the size of the PDF.
RATES = np.linspace(0, 1, 501)
_MOST_VARIANTS = 24
_MOST_NAMED_CONTEXTS = 30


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
    twins, found = findings.twins, []
    for before, after in contrasts(findings):
        twin = after._replace(variant=twins.get(after, ""))
        between = {} if twin.variant in ("", NONE, AUTO_BLIND) else {TWIN: twin}
        found.append({BEFORE: before, **between, AFTER: after})
    return found


def predictions_of(findings: Findings, row: Row) -> pd.DataFrame:
    predictions = findings.predictions
    of_variant = predictions[predictions["variant"] == row.variant]
    return of_variant[of_variant["classifier"] == row.classifier]


class ByContext(NamedTuple):
    #: Accuracy or mean absolute error. Others, such as AUC or R², fail in a small context.
    measure: Measure
    #: The distinct test rows of each context.
    sizes: pd.Series
    #: For each compared row: score, low and high, by context.
    scores: dict[Row, pd.DataFrame]

    @property
    def is_named(self) -> bool:
        return len(self.sizes) <= _MOST_NAMED_CONTEXTS


def scores_by_context(findings: Findings) -> ByContext:
    """The intervals count a row once, however many seeds and repeats predicted it."""
    is_numeric, scores = findings.measure.task == REGRESS, {}
    for row in dict.fromkeys(row for parts in comparisons(findings) for row in parts.values()):
        own = predictions_of(findings, row)
        true, predicted = own["true"], own["predicted"]
        terms = (true - predicted).abs() if is_numeric else true == predicted
        score = terms.groupby(own["context"], observed=True).mean()
        of_rows = terms.groupby([own["context"], own["row"]], observed=True).mean()
        by_context = of_rows.groupby("context", observed=True)
        # Every variant is tested on the same rows.
        sizes = by_context.size()
        if is_numeric:
            margin = stats.t.ppf(1 - ALPHA / 2, sizes - 1) * by_context.sem()
            low, high = (score - margin).clip(lower=0), score + margin
        else:
            low, high = wilson_interval(score, sizes)
        scores[row] = pd.DataFrame({"score": score, "low": low, "high": high})
    return ByContext(MEASURES["mae" if is_numeric else "accuracy"], sizes, scores)


def confusion_percents(findings: Findings, row: Row, classes: pd.Index) -> np.ndarray:
    """True classes down, predicted across. A class that was never tested has a row of NaN."""
    predictions = predictions_of(findings, row)
    counts = np.zeros((len(classes) + 1, len(classes) + 1))
    # Any other class gets the position -1, which is the spare row and column.
    np.add.at(counts, tuple(classes.get_indexer(predictions[n]) for n in ("true", "predicted")), 1)
    totals = counts.sum(axis=1, keepdims=True)
    return (100 * counts / np.where(totals > 0, totals, np.nan))[:-1, :-1]


def scored_comparisons(findings: Findings) -> list[dict[str, Row]]:
    """Of `comparisons`, the rows that have a curve, where the fullest variant has one."""
    columns = score_columns(findings.run["data"]["classes"])
    if not columns or columns[0] not in findings.predictions or len(tested_classes(findings)) < 2:
        return []
    scored = [
        {
            part: row
            for part, row in parts.items()
            if predictions_of(findings, row)[columns].notna().to_numpy().all()
        }
        for parts in comparisons(findings)
    ]
    return [parts for parts in scored if AFTER in parts]


def mean_curve(findings: Findings, row: Row, positives: list[int]) -> tuple[np.ndarray, float]:
    """True positive rates and the exact area, as means over the seeds and the given classes."""
    classes = findings.run["data"]["classes"]
    columns, curves, areas = score_columns(classes), [], []
    for _, own in predictions_of(findings, row).groupby("seed"):
        truth = pd.Index(classes).get_indexer(own["true"])
        for at in positives:
            # Ranks, since scikit-learn refuses an infinite decision value.
            false, true, _ = roc_curve(truth == at, stats.rankdata(own[columns[at]]))
            curves.append(np.interp(RATES, false, true))
            areas.append(auc(false, true))
    return np.mean(curves, axis=0), float(np.mean(areas))


def reliability_of(findings: Findings, row: Row) -> pd.DataFrame:
    """The row's accuracy by confidence, over all splits and seeds."""
    classes, own = findings.run["data"]["classes"], predictions_of(findings, row)
    truth = pd.Index(classes).get_indexer(own["true"])
    return reliability_table(own[score_columns(classes)].to_numpy(), truth)


def tested_classes(findings: Findings) -> list[int]:
    """The positions of the classes that have test rows."""
    classes = pd.Index(findings.run["data"]["classes"])
    return sorted(classes.get_indexer(findings.predictions["true"].unique()).tolist())

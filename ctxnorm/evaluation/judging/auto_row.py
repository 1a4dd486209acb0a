"""`AutoContextClassifier` in an ablation: one row beside the grid, since it picks its own steps."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone

from ctxnorm.auto.classifier import AutoContextClassifier
from ctxnorm.evaluation.judging.controls import AUTO, GLOBAL, NONE
from ctxnorm.evaluation.judging.findings import Findings
from ctxnorm.evaluation.judging.summary import TEST_COLUMNS, Hits, gain, score_table
from ctxnorm.evaluation.judging.verdict import HELPED, HURT, NO_EVIDENCE
from ctxnorm.statistics.paired_tests import ALPHA, Design, holm
from ctxnorm.strategies.disclosure import USES_ALL_ROWS, USES_NEW_ROWS, disclosures

#: What it is judged against. Another classifier would mix the context's gain with its own.
BLIND = "auto:blind"


class AutoFold(NamedTuple):
    """What it did on one split. Classes are positions in the sorted classes."""

    predicted: np.ndarray
    blind: np.ndarray
    #: The pipelines that the test rows called for.
    choices: tuple[str, ...]
    uses_test_rows: bool


def run_fold(
    estimator: AutoContextClassifier,
    sides: tuple[pd.DataFrame, pd.DataFrame],
    y: np.ndarray,
    groups: np.ndarray | None,
    classes: np.ndarray,
) -> AutoFold:
    train, test = sides
    model = clone(estimator).fit(train, y, groups)
    with disclosures() as heard:
        answers = model.predict(test)
    kinds = set(model._kinds(test)[0])
    return AutoFold(
        np.searchsorted(classes, answers).astype(np.int32),
        np.searchsorted(classes, model.predict_blind(test)),
        tuple(dict.fromkeys(name for kind, name in model.choice_.items() if kind in kinds)),
        bool(heard & {USES_NEW_ROWS, USES_ALL_ROWS}),
    )


def add_auto_row(
    findings: Findings,
    folds: list[AutoFold],
    estimator: AutoContextClassifier,
    hits: Hits,
    design: Design,
    truth: np.ndarray,
) -> None:
    """Add its score, tests, verdict and notes. Its p in the table is against the first `none`."""
    own, blind = (
        np.concatenate([getattr(fold, name) for fold in folds])[None] == truth
        for name in ("predicted", "blind")
    )
    tests = _compared(own, blind, hits, design)
    first = f"{next(iter(hits))[0]}:{NONE}"
    notes = {AUTO: USES_NEW_ROWS} if any(fold.uses_test_rows for fold in folds) else {}
    against_first = tests[tests["against"] == first].assign(against=NONE)
    row = score_table({(AUTO, AUTO): own}, design, truth, against_first, notes)
    verdict = _verdict(tests, design.score(own[0]), findings.run["design"]["verdict_test"])
    findings.table = pd.concat([findings.table, row], ignore_index=True)
    findings.tests = pd.concat([findings.tests, tests], ignore_index=True)
    findings.verdicts = pd.concat([findings.verdicts, verdict], ignore_index=True)
    findings.run["notes"] += _sentences(folds, estimator)


def _compared(
    auto_hits: np.ndarray, blind_hits: np.ndarray, hits: Hits, design: Design
) -> pd.DataFrame:
    """Against its own context-blind choice, and the baselines of the grid's classifiers."""
    baselines = {BLIND: blind_hits} | {
        f"{classifier}:{variant}": own
        for (classifier, variant), own in hits.items()
        if variant in (NONE, GLOBAL)
    }
    rows = [
        (AUTO, AUTO, against, test, *design.compare_seeds(gain(auto_hits, own), test))
        for against, own in baselines.items()
        for test in design.tests
    ]
    tests = pd.DataFrame(rows, columns=TEST_COLUMNS)
    families = tests.groupby(["test", tests["against"] == BLIND])["p_value"]
    return tests.assign(p_holm=families.transform(lambda family: holm(family.to_numpy())))


def _verdict(tests: pd.DataFrame, score: float, test: str) -> pd.DataFrame:
    own = tests[(tests["against"] == BLIND) & (tests["test"] == test)].iloc[0]
    figures = (
        f"{score:.1%} against {score - own['difference']:.1%} for its best context-blind "
        f"pipeline (p = {own['p_holm']:.2g})"
    )
    verdict = NO_EVIDENCE, f"it gives {figures}"
    if own["p_holm"] <= ALPHA:
        helps = own["difference"] > 0
        verdict = HELPED if helps else HURT, f"context {'helps' if helps else 'hurts'}: {figures}"
    return pd.DataFrame(
        [(AUTO, AUTO, *verdict)], columns=["classifier", "variant", "verdict", "reason"]
    )


def _sentences(folds: list[AutoFold], estimator: AutoContextClassifier) -> list[str]:
    counts = Counter(choice for fold in folds for choice in fold.choices).most_common()
    chosen = [f"'{name}' ({count} of {len(folds)} splits)" for name, count in counts[:3]]
    sentence = f"On the training rows, auto chose {', '.join(chosen)}"
    sentences = [sentence + (f" and {len(counts) - 3} more." if len(counts) > 3 else ".")]
    sentences.append(f"Its verdict compares it with its own context-blind choice, {BLIND}.")
    if any(fold.uses_test_rows for fold in folds):
        assumption = ", and assumes that each holds the training mix of classes"
        sentences.append(
            "It uses the unlabelled test rows of each context that is not in training"
            f"{assumption if estimator.same_class_mix else ''}."
        )
    return sentences

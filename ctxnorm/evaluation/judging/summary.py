"""From predictions to the table, the tests and the effects."""

from collections.abc import Mapping
from itertools import product

import numpy as np
import pandas as pd

from ctxnorm.evaluation.judging.controls import GLOBAL, NONE, is_control
from ctxnorm.statistics.paired_tests import Design, holm

#: By (classifier, variant): whether each test prediction was right, one row for each seed.
Hits = Mapping[tuple[str, str], np.ndarray]
SYNERGY = "synergy"
_KEYS = ["classifier", "variant", "against", "test"]
TEST_COLUMNS = [*_KEYS, "difference", "ci_low", "ci_high", "p_value"]


def compare_variants(hits: Hits, design: Design, idle: set[str]) -> pd.DataFrame:
    """Each variant against `none` and `control:global`, under each test of the design.

    Holm's family is one classifier's strategy variants under one test and against one baseline.
    The controls form a family of their own, and `idle` variants, which cannot act, are in none.
    """
    rows = []
    for (classifier, variant), against in product(hits, (NONE, GLOBAL)):
        if variant not in (against, NONE):
            difference = gain(hits[classifier, variant], hits[classifier, against])
            rows += [
                (classifier, variant, against, test, *design.compare_seeds(difference, test))
                for test in design.tests
            ]
    tests = pd.DataFrame(rows, columns=TEST_COLUMNS)
    acting = tests[~tests["variant"].isin(idle)]
    families = acting.groupby(["classifier", "against", "test", acting["variant"].map(is_control)])
    tests["p_holm"] = families["p_value"].transform(lambda family: holm(family.to_numpy()))
    return tests


def score_table(
    hits: Hits,
    design: Design,
    classes: np.ndarray,
    tests: pd.DataFrame,
    notes: Mapping[str, str],
) -> pd.DataFrame:
    """A row for each classifier and variant. Several seeds give their mean and deviation."""
    class_sizes = np.bincount(classes)
    against_none = tests[tests["against"] == NONE].set_index(["classifier", "variant", "test"])
    p_values, p_holm = against_none["p_value"].to_dict(), against_none["p_holm"].to_dict()
    deciding, other = (*design.tests, "")[:2]
    rows = []
    for (classifier, variant), by_seed in hits.items():
        correct = by_seed.mean(axis=0)
        recalls = np.bincount(classes, correct)[class_sizes > 0] / class_sizes[class_sizes > 0]
        ci_low, ci_high = design.score_interval(correct)
        rows.append(
            {
                "classifier": classifier,
                "variant": variant,
                "correct": by_seed.sum() / len(by_seed),
                "total": len(correct),
                "accuracy": by_seed.mean(),
                "balanced_accuracy": recalls.mean(),
                "ci_low": ci_low,
                "ci_high": ci_high,
                "test": deciding,
                "p_value": p_values.get((classifier, variant, deciding), np.nan),
                "p_holm": p_holm.get((classifier, variant, deciding), np.nan),
                "other_test": other,
                "other_p_value": p_values.get((classifier, variant, other), np.nan),
                "seeds": len(by_seed),
                "accuracy_sd": by_seed.mean(axis=1).std(ddof=1) if len(by_seed) > 1 else np.nan,
                "note": notes.get(variant, ""),
            }
        )
    table = pd.DataFrame(rows)
    return table.astype({"correct": int}) if (table["correct"] % 1 == 0).all() else table


def strategy_effects(hits: Hits, design: Design, strategies: list[str]) -> pd.DataFrame:
    """The gain over `none` of each strategy alone and of all together, and their synergy.

    Synergy is the gain together less the sum of the gains alone.
    """
    rows = []
    for classifier in dict.fromkeys(classifier for classifier, _ in hits):
        gains = {
            variant: gain(hits[classifier, variant], hits[classifier, NONE])
            for variant in judged_variants(strategies)
        }
        if len(strategies) > 1:
            gains[SYNERGY] = gains["+".join(strategies)] - sum(gains[name] for name in strategies)
        rows += [
            (classifier, effect, *design.compare_seeds(difference, design.tests[0])[:3])
            for effect, difference in gains.items()
        ]
    return pd.DataFrame(rows, columns=["classifier", "effect", "difference", "ci_low", "ci_high"])


def judged_variants(strategies: list[str]) -> list[str]:
    """Each strategy alone, then all together."""
    return [*strategies, "+".join(strategies)] if len(strategies) > 1 else strategies


def gain(hits: np.ndarray, baseline: np.ndarray) -> np.ndarray:
    return np.subtract(hits, baseline, dtype=np.float64)

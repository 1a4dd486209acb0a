"""From predictions to the table, the tests and the effects."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from ctxnorm.engine.controls import (
    AUTO,
    AUTO_BLIND,
    BLIND,
    CONTEXT_ALONE,
    GLOBAL,
    NONE,
    is_control,
)
from ctxnorm.engine.plan import Key
from ctxnorm.engine.scoring import Scoreboard
from ctxnorm.statistics.measures import MEASURES, REGRESS, balanced
from ctxnorm.statistics.paired_tests import holm

SYNERGY = "synergy"
TEST_COLUMNS = [
    "classifier",
    "variant",
    "against",
    "test",
    "difference",
    "ci_low",
    "ci_high",
    "p_value",
]


def name_of(over: Key, key: Key) -> str:
    """What one row of the table calls another."""
    return over[1] if over[0] == key[0] else ":".join(over)


def compare_variants(scores: Scoreboard, idle: set[str]) -> pd.DataFrame:
    """Each variant against `none` and `control:global`, under each test that the table shows.

    Holm's family is one classifier's strategy variants under one test and against one baseline.
    The controls form a family of their own, and `idle` variants, which cannot act, are in none.
    Nor are the twins and the context alone, which serve the verdict.
    """
    baselines = [key for key in scores.terms if key[1] in (NONE, GLOBAL)]
    rows, families = [], []
    for key in scores.terms:
        classifier, variant = key
        if variant == AUTO:
            rivals = {(AUTO, AUTO_BLIND): "blind"} | dict.fromkeys(baselines, "grid")
        else:
            rivals = {over: over[1] for over in baselines if over[0] == classifier and over != key}
        for over, family in rivals.items() if variant not in (NONE, AUTO_BLIND) else ():
            is_apart = variant in idle or variant == CONTEXT_ALONE or variant.startswith(BLIND)
            for test in scores.design.tests:
                rows.append((*key, name_of(over, key), test, *scores.compare(key, over, test)))
                families.append(None if is_apart else f"{family} {is_control(variant)}")
    tests = pd.DataFrame(rows, columns=TEST_COLUMNS)
    by_family = tests.groupby(["classifier", "test", pd.Series(families)])["p_value"]
    return tests.assign(p_holm=by_family.transform(lambda family: holm(family.to_numpy())))


def score_table(scores: Scoreboard, tests: pd.DataFrame) -> pd.DataFrame:
    """A row for each classifier and variant. Several seeds give their mean and deviation."""
    # Auto has no `none` of its own, and takes the first classifier's.
    is_first = tests["against"].isin([NONE, f"{next(iter(scores.terms))[0]}:{NONE}"])
    against_none = tests[is_first].set_index(["classifier", "variant", "test"])
    p_values, p_holm = against_none["p_value"].to_dict(), against_none["p_holm"].to_dict()
    first, other = (*scores.design.tests, "")[:2]
    rows, name = [], scores.measure.name
    for key, terms in scores.terms.items():
        if key[1] == AUTO_BLIND:
            continue
        ci_low, ci_high = scores.design.score_interval(terms.mean(axis=0))
        counts = _counts(scores, key)
        row = {
            "classifier": key[0],
            "variant": key[1],
            "correct": counts.pop("correct", np.nan),
            "total": len(scores.truth),
            "accuracy": counts.pop("accuracy", np.nan),
            "balanced_accuracy": counts.pop("balanced_accuracy", np.nan),
            "ci_low": ci_low,
            "ci_high": ci_high,
            "test": first,
            "p_value": p_values.get((*key, first), np.nan),
            "p_holm": p_holm.get((*key, first), np.nan),
            "other_test": other,
            "other_p_value": p_values.get((*key, other), np.nan),
            "seeds": len(terms),
            "accuracy_sd": counts.pop("accuracy_sd", np.nan),
            "note": "",
        }
        own = {name: scores.score(key), f"{name}_sd": _deviation(map(scores.design.score, terms))}
        rows.append(row | counts | ({} if scores.measure.is_accuracy else own))
    table = pd.DataFrame(rows)
    return table.astype({"correct": int}) if (table["correct"] % 1 == 0).all() else table


def strategy_effects(scores: Scoreboard, strategies: list[str]) -> pd.DataFrame:
    """The gain over `none` of each strategy alone and of all together, and their synergy.

    Synergy is the gain together less the sum of the gains alone.
    """
    rows, design, together = [], scores.design, "+".join(strategies)
    for classifier in [classifier for classifier, variant in scores.terms if variant == NONE]:
        gains = {
            variant: scores.gains((classifier, variant), (classifier, NONE))
            for variant in filter(None, [*strategies, together])
        }
        if len(strategies) > 1:
            gains[SYNERGY] = gains[together] - sum(gains[name] for name in strategies)
        rows += [
            (classifier, effect, *design.compare_seeds(difference, design.tests[0])[:3])
            for effect, difference in gains.items()
        ]
    return pd.DataFrame(rows, columns=["classifier", "effect", "difference", "ci_low", "ci_high"])


def _counts(scores: Scoreboard, key: Key) -> dict[str, float]:
    """The measures that a table holds whichever is tested."""
    truth, answers = scores.truth, scores.answers[key]
    if scores.measure.task == REGRESS:
        return {
            name: float(np.mean([MEASURES[name].score(truth, each) for each in answers]))
            for name in ("r2", "mae", "rmse")
        }
    hits = np.array([each.predicted == truth for each in answers])
    return {
        "correct": hits.sum() / len(hits),
        "accuracy": hits.mean(),
        "balanced_accuracy": balanced(hits.mean(axis=0), truth).value,
        "accuracy_sd": _deviation(hits.mean(axis=1)),
    }


def _deviation(by_seed: Iterable[float]) -> float:
    values = list(by_seed)
    return float(np.std(values, ddof=1)) if len(values) > 1 else np.nan

import numpy as np
import pandas as pd
import pytest

from ctxnorm import ContextWarning, ablate
from ctxnorm.evaluation.judging.summary import compare_variants, score_table
from ctxnorm.evaluation.judging.verdict import judge
from ctxnorm.statistics.paired_tests import MCNEMAR, Design


def verdicts(correct, strategies):
    """Judge variants that are each right on their first so many of 100 rows."""
    rows, zeros = np.arange(100), np.zeros(100, dtype=int)
    design = Design(
        rows=rows, splits=zeros, classes=zeros, groups=None, test_to_train=1, balanced=False, seed=0
    )
    hits = {("nn", name): rows[None] < count for name, count in correct.items()}
    tests = compare_variants(hits, design, set())
    table = score_table(hits, design, zeros, tests, {})
    found = judge(table, tests, strategies=strategies, idle=[], test=MCNEMAR, scoring="accuracy")
    return found.set_index("variant")


# A gap of six rows is the least that McNemar's test accepts: p = 2 / 2**6.
@pytest.mark.parametrize(
    ("none", "scaled", "variant", "expected"),
    [
        (50, 50, 56, "helped"),
        (50, 70, 90, "helped"),
        (50, 30, 70, "helped"),
        (50, 50, 44, "hurt"),
        (50, 30, 40, "hurt"),
        (50, 90, 70, "hurt"),
        (50, 70, 50, "hurt"),
        (50, 70, 72, "scaling helped"),
        (50, 70, 68, "scaling helped"),
        (50, 50, 55, "no evidence"),
        (50, 50, 45, "no evidence"),
        (50, 50, 50, "no evidence"),
        (50, 30, 52, "no evidence"),
        (50, 54, 58, "no evidence"),
        (50, 70, 70, "scaling helped"),
    ],
)
def test_the_rule(none, scaled, variant, expected):
    found = verdicts({"none": none, "control:global": scaled, "normalize": variant}, ["normalize"])
    assert found["verdict"].to_dict() == {"normalize": expected}
    assert all(f"{count}.0%" in found["reason"].item() for count in (none, scaled, variant))


def test_the_verdict_uses_corrected_p_values():
    correct = {"none": 50, "control:global": 50, "a": 56, "b": 50, "a+b": 50}
    assert verdicts(correct, ["a", "b"]).loc["a", "verdict"] == "no evidence"


def sites(n_sites, rows, *, shift, noise=1.0):
    """One telling feature that each site shifts, and one of noise."""
    random = np.random.default_rng(0)
    site = np.repeat(np.arange(n_sites), rows)
    label = np.arange(len(site)) % 2
    return pd.DataFrame(
        {
            "site": site,
            "label": label,
            "signal": 6 * label + shift * site + random.normal(size=len(site)),
            "noise": noise * random.normal(size=len(site)),
        }
    )


def run(frame, **options):
    result = ablate(frame, target="label", context="site", classifier="nn", **options)
    return result, result.verdicts.set_index("variant")["verdict"].to_dict()


def test_undoing_a_shift_helps_and_new_contexts_cannot_be_expanded():
    result, found = run(sites(12, 20, shift=50), holdout_contexts=True, folds=3)
    assert found == {
        "normalize": "helped",
        "weight": "no evidence",
        "expand": "cannot act",
        "normalize+weight": "helped",
    }
    assert "rests on the permutation test by group" in result.verdict
    idle = result.table[result.table["variant"].str.contains("expand")]
    assert idle["note"].str.contains("expand cannot act").tolist() == [True] * 4
    assert idle["p_holm"].isna().all()


def test_a_gain_from_units_alone_is_put_down_to_scaling():
    _, found = run(sites(2, 100, shift=0, noise=1e4), strategy="normalize")
    assert found == {"normalize": "scaling helped"}


def test_normalizing_hurts_where_a_context_holds_one_class():
    frame = sites(2, 100, shift=0).assign(site=lambda frame: frame["label"])
    with pytest.warns(ContextWarning, match="holds one class|class mix differs"):
        assert run(frame, strategy="normalize")[1] == {"normalize": "hurt"}


def test_too_few_groups_give_the_row_level_verdict_and_say_so():
    result, found = run(sites(4, 40, shift=50), holdout_contexts=True, strategy="normalize")
    assert found == {"normalize": "helped"}
    assert "4 test groups are too few" in result.verdict
    assert "these groups only" in result.verdict
    assert set(result.table["test"]) == {"permutation-by-group"}


def test_a_run_in_which_nothing_can_act():
    _, found = run(sites(4, 10, shift=1), holdout_contexts=True, strategy="expand", folds=2)
    assert found == {"expand": "cannot act"}

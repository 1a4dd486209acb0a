import numpy as np
import pandas as pd
import pytest

from ctxnorm import ablate
from ctxnorm.core import memory
from ctxnorm.core.cautions import class_mix
from ctxnorm.core.messages import collect_warnings

ROWS = np.arange(120)
RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {"x": RANDOM.normal(size=120), "site": ROWS // 40, "label": np.array(list("abcd"))[ROWS % 4]}
)


def run(frame, **options):
    with collect_warnings():
        options = {"context": "site", "classifier": "nn", "strategy": "normalize"} | options
        return ablate(frame, target="label", **{"folds": 2} | options)


def test_a_plain_table_draws_no_warning():
    frame = TABLE.assign(count=RANDOM.choice(10_000, 120, replace=False), flag=ROWS % 3 == 0)
    assert run(frame).run["warnings"] == []


@pytest.mark.parametrize(
    ("columns", "warning"),
    [
        ({"n": ROWS + 1}, "Left out the column 'n', which looks like a row id"),
        ({"n": RANDOM.permutation(ROWS)}, "Left out the column 'n', which looks like a row id"),
        ({"PatientID": RANDOM.permutation(ROWS) * 37}, "'PatientID', which looks like a row id"),
        ({"name": [f"p{row}" for row in ROWS]}, "Left out the column 'name'"),
        ({"day": pd.date_range("2020-01-01", periods=120)}, "Left out the column 'day'"),
        (
            {"code": ROWS % 4 * 10},
            "Left out the column 'code', which looks like a copy of the target",
        ),
        ({"half": ROWS % 2}, "'half' looks like a copy of the class"),
        ({"label": np.array(list("iIeo"))[ROWS % 4]}, "differ only in letter case ('I', 'i')"),
        ({"site": np.where(ROWS < 60, ROWS % 2, 0)}, "class mix differs"),
    ],
)
def test_a_pitfall_draws_its_warning(columns, warning):
    [message] = run(TABLE.assign(**columns)).run["warnings"]
    assert warning in message


def test_contexts_of_one_class_are_held_out():
    mouse = ROWS % 24
    frame = TABLE.assign(site=mouse, x=mouse + RANDOM.normal(0, 0.01, 120))
    by_rows, by_mice = run(frame, folds=5, independent_rows=True), run(frame)
    assert "--holdout-contexts" in by_rows.run["warnings"][0]
    assert not any("--holdout-contexts" in message for message in by_mice.run["warnings"])
    assert "Each value of 'site' holds one class" in by_mice.verdict
    assert by_rows.table["accuracy"][0] == 1
    assert by_mice.table["accuracy"][0] < 0.25


def test_class_mix_by_hand():
    # 30 and 10 against 10 and 30: every cell is 10 from its expected 20, so chi-square is 20.
    mix = class_mix(np.repeat([0, 1], 40), np.repeat([0, 1, 0, 1], [30, 10, 10, 30]))
    assert mix.effect == pytest.approx(np.sqrt((20 - 1) / 80))
    assert mix.p_value == pytest.approx(7.744e-6, rel=1e-3)


def test_an_expansion_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "available_memory", lambda: 120 * 8 * 50)
    frame = TABLE.assign(site=ROWS // 4)
    with pytest.raises(ValueError, match="'site' alone has 30 categories"):
        run(frame, strategy="expand")
    assert len(run(frame).table) == 7


@pytest.mark.parametrize(("room", "jobs", "more"), [(200, 1, "them.$"), (300, 2, "fewer jobs")])
def test_the_limit_counts_copies_and_workers_and_names_the_column(monkeypatch, room, jobs, more):
    monkeypatch.setattr(memory, "available_memory", lambda: 120 * 8 * room)
    frame = TABLE.assign(postcode=[f"p{row % 30}" for row in ROWS])
    with pytest.raises(ValueError, match=f"GB .* 'postcode' alone has 30 categories.*{more}"):
        run(frame, jobs=jobs)


def test_the_class_mix_is_no_pitfall_for_the_mixture():
    frame = TABLE.assign(site=np.where(ROWS < 60, ROWS % 2, 0))
    assert run(frame, method="mixture").run["warnings"] == []

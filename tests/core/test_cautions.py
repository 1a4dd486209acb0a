import numpy as np
import pandas as pd
import pytest

from ctxnorm import ablate
from ctxnorm.core import cautions, memory
from ctxnorm.core.cautions import class_mix
from ctxnorm.core.messages import collect_warnings
from ctxnorm.core.roles import Request, define_problem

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
        ({"n": ROWS + 1}, "'n' looks like a row id"),
        ({"n": RANDOM.permutation(ROWS)}, "'n' looks like a row id"),
        ({"PatientID": RANDOM.permutation(ROWS) * 37}, "'PatientID' looks like a row id"),
        ({"name": [f"p{row}" for row in ROWS]}, "Left out the column 'name'"),
        ({"day": pd.date_range("2020-01-01", periods=120)}, "Left out the column 'day'"),
        ({"code": ROWS % 4 * 10}, "'code' looks like a copy of the class"),
        ({"half": ROWS % 2}, "'half' looks like a copy of the class"),
        ({"label": np.array(list("iIeo"))[ROWS % 4]}, "differ only in letter case ('I', 'i')"),
        ({"site": np.where(ROWS < 60, ROWS % 2, 0)}, "class mix differs"),
    ],
)
def test_a_pitfall_draws_its_warning(columns, warning):
    [message] = run(TABLE.assign(**columns)).run["warnings"]
    assert warning in message


def test_contexts_of_one_class_must_be_held_out():
    mouse = ROWS % 24
    frame = TABLE.assign(site=mouse, x=mouse + RANDOM.normal(0, 0.01, 120))
    by_rows, by_mice = run(frame, folds=5), run(frame, holdout_contexts=True)
    assert "--holdout-contexts" in by_rows.run["warnings"][0]
    assert not any("--holdout-contexts" in message for message in by_mice.run["warnings"])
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


@pytest.mark.parametrize("n_rows", [40, 700])
def test_screens_keep_every_suspect_and_no_noise(n_rows):
    rng = np.random.default_rng(0)
    y, gaps = rng.integers(3, size=n_rows), np.where(rng.random(n_rows) < 0.2, np.nan, 0)
    copies = {"same": y + gaps, "coarser": y > 0, "finer": 2 * y + rng.integers(2, size=n_rows)}
    ids = {"id": rng.permutation(n_rows), "long": 2**60 + np.arange(n_rows)}
    noise = {"counts": rng.integers(3, size=n_rows) + gaps, "size": rng.normal(size=n_rows)}
    frame = pd.DataFrame({**copies, **ids, **noise, "site": 0, "y": y})
    problem = define_problem(frame, Request(target="y", context="site"))
    assert all(cautions._gives_away(frame[name], y) for name in copies)
    assert cautions.possible_copies(problem) == [*copies, "long"]
    assert problem.roles.row_ids == list(ids)

    numeric = Request(target="size", context="site", task="regress")
    problem = define_problem(frame.assign(inches=1e6 - frame["size"] / 2.54), numeric)
    assert cautions.possible_copies(problem) == ["long", "inches"]

"""ctxnorm harmonize and ctxnorm apply, against the estimators."""

import re
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

from ctxnorm import ContextualHarmonizer, ContextualNormalizer, save_model
from ctxnorm.jobs.correct import job
from ctxnorm.tables import formats
from tests.strategies.test_harmonizer import FEATURES, KEPT, sites

HARMONIZE = "harmonize old.csv --context site --covariate age --covariate sex --out out.csv"
APPLY = "apply model.json new.csv --out applied.csv"


@pytest.fixture
def table(command, monkeypatch):
    """All of it is in new.csv, and all but site d in old.csv. Each is read in several chunks."""
    monkeypatch.setattr(formats, "BLOCK_CELLS", 200)
    table = sites((30, 20, 45, 25)).sample(frac=1, random_state=0, ignore_index=True)
    table.to_csv("new.csv", index=False)
    old(table).to_csv("old.csv", index=False)
    return table


def old(table):
    return table[table["site"] != "d"]


def expected(table, **settings):
    model = ContextualHarmonizer("site", **{"covariates": KEPT, "unseen": "estimate", **settings})
    return model.fit(old(table)).transform(table)[FEATURES]


def read(name):
    return pd.read_csv(name)[FEATURES]


@pytest.mark.parametrize(
    ("flags", "settings"),
    [
        ("", {}),
        ("--reference b --mean-only", {"reference": "b", "mean_only": True}),
        ("--spline AGE", {"splines": "age"}),
    ],
)
def test_both_commands_give_the_estimator_s_numbers(command, table, flags, settings):
    assert command(f"{HARMONIZE} {flags} --save-model model.json").code == 0
    assert_allclose(read("out.csv"), expected(old(table), **settings))
    assert "Context 'd' has no training rows" in command(APPLY).err
    assert_allclose(read("applied.csv"), expected(table, **settings))
    assert pd.read_csv("applied.csv").iloc[:, :3].equals(pd.read_csv("new.csv").iloc[:, :3])


def test_a_split_learns_from_training_rows_only(command, table):
    table.assign(part=(table["site"] == "d") * 1).to_csv("old.csv", index=False)
    command(f"{HARMONIZE} --split part")
    assert_allclose(read("out.csv"), expected(table))


def test_codes_are_categories_if_the_user_says_so(command, table):
    table["arm"] = table.index % 3
    old(table).to_csv("old.csv", index=False)
    said = command("harmonize old.csv --context site --categorical arm --features x* --out out.csv")
    assert "'arm' (3 categories)" in said.err
    named = old(table)[["site", "arm", *FEATURES]].astype({"arm": str})
    assert_allclose(read("out.csv"), expected(named, covariates="arm"))


def test_columns_are_found_by_name(command, table):
    command(f"{HARMONIZE} --save-model model.json")
    table.iloc[:, ::-1].assign(extra=1.5).rename(columns=str.upper).to_csv("new.csv", index=False)
    assert "'EXTRA' is not one of the model's" in command(APPLY).err
    output = pd.read_csv("applied.csv").rename(columns=str.lower)
    assert_allclose(output[FEATURES], expected(table))


@pytest.mark.parametrize("column", ["site", "sex", "x3"])
def test_a_missing_column_is_named(command, table, column):
    command(f"{HARMONIZE} --save-model model.json")
    table.drop(columns=column).to_csv("new.csv", index=False)
    said = command(APPLY)
    assert (said.code, said.err.count("\n")) == (2, 1)
    assert re.search(rf"lacks the \w+ '{column}'", said.err)
    assert not Path("applied.csv").exists()


@pytest.mark.parametrize("labels", [["7", "8", "7b", "9"], ["7", "8", "9", "7b"]])
def test_a_label_is_the_same_as_text_and_as_a_number(command, table, labels):
    spelled = table.assign(site=table["site"].map(dict(zip("abcd", labels, strict=True))))
    spelled[table["site"] != "d"].to_csv("old.csv", index=False)
    spelled[rows := table["site"] != "c"].to_csv("new.csv", index=False)
    command(f"{HARMONIZE} --save-model model.json")
    assert command(APPLY).code == 0
    assert_allclose(read("applied.csv"), expected(table)[rows])


@pytest.mark.parametrize(
    "flags",
    [
        "--context site",
        "--context age --bins 3",
        "--context site --method quantile --unseen global",
    ],
)
def test_a_saved_normalizer_gives_the_same_file(command, table, flags):
    command(f"normalize old.csv {flags} --features x* --out out.csv --save-model model.json")
    assert command("apply model.json old.csv --out applied.csv").code == 0
    assert_allclose(read("applied.csv"), read("out.csv"))


def test_a_model_from_python_needs_no_column_that_it_only_passed_through(command, table):
    model = ContextualNormalizer("site", passthrough=KEPT).fit(old(table))
    save_model(model, "model.json")
    table.drop(columns=KEPT).to_csv("new.csv", index=False)
    assert "'d', which training did not have" in command(APPLY).err
    command(f"{APPLY} --unseen estimate")
    assert_allclose(read("applied.csv"), model.adapt(table).transform(table)[FEATURES])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"{HARMONIZE} --target sex", "is the target"),
        (f"{HARMONIZE} --save-model old.csv", "it is the input file"),
        (f"{HARMONIZE} --save-model out.csv", "two files"),
        (f"{HARMONIZE} --save-model no/model.json", "no folder"),
        (
            "normalize old.csv --context age --regressor nn --save-model m --out out.csv",
            "regressor",
        ),
        ("apply old.csv new.csv --out out.csv", "not a model file"),
    ],
)
def test_a_refusal_writes_nothing(command, table, line, cause):
    said = command(line)
    assert said.code == 2
    assert cause in said.err
    assert sorted(path.name for path in Path().iterdir()) == ["new.csv", "old.csv"]


def test_ids_and_codes_keep_their_text(command, table):
    rows = old(table).assign(
        mrn=lambda rows: [f"{7 * at:05}" for at in rows.index],
        diagnosis=lambda rows: 1 + rows.index % 2,
        injected=lambda rows: rows.groupby("site").cumcount() + 1,
    )
    rows.to_csv("old.csv", index=False)
    said = command(HARMONIZE).err
    assert "unchanged the column 'mrn', 'injected'" in said
    assert "unchanged the column 'diagnosis'" in said
    before, after = (pd.read_csv(name, dtype=str) for name in ("old.csv", "out.csv"))
    assert after.drop(columns=FEATURES).equals(before.drop(columns=FEATURES))
    assert_allclose(read("out.csv"), expected(old(table)))
    command(f"{HARMONIZE} --features *")
    assert (pd.read_csv("out.csv")["diagnosis"] % 1).any()


def test_one_mark_of_a_gap_is_found_outside_the_sample(command, table, monkeypatch):
    monkeypatch.setattr(job, "_SAMPLED_CELLS", 1)
    monkeypatch.setattr(job, "_FEWEST_SAMPLED_ROWS", 20)
    table.loc[100, "x1"] = -9999
    table.to_csv("old.csv", index=False)
    said = command(HARMONIZE)
    assert (said.code, Path("out.csv").exists()) == (2, False)
    assert "(--na -9999)" in said.err
    assert command(f"{HARMONIZE} --na -9999").code == command(f"{HARMONIZE} --real -9999").code == 0

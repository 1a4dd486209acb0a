"""Saving a result folder, and reading it back."""

import csv
import dataclasses
import errno
import gzip
import io
import json
import os
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ctxnorm
from ctxnorm import AblationResult, load_result
from ctxnorm.core.messages import collect_warnings
from ctxnorm.report.folder import new_run, read_frame, read_record, write_folder
from ctxnorm.report.result import check_folder, redraw_folder, save_folder
from tests.report.forms import assert_same, contents

TEXTS = ["NA", "", "007", " a", "=1+1", "'=x", "-1", "+1", "@a", "-a", " =1", 'a\r"b",\n', "漢字"]
TABLES = ["table", "tests", "effects", "verdicts", "weights", "profiles"]
TABLE_FILES = [*(f"{name}.csv" for name in TABLES), "predictions.csv.gz"]

pytestmark = pytest.mark.usefixtures("without_figures")
check = partial(check_folder, AblationResult)


def run(classes=("a", "b"), contexts=("x", "y"), **options):
    options = {"strategy": ["normalize", "weight"]} | options
    rows = [(label, context) for label in classes for context in contexts] * 4
    frame = pd.DataFrame(rows, columns=["kind", "site"])
    frame["=f"] = np.random.default_rng(0).normal(size=len(frame))
    with collect_warnings():
        return ctxnorm.ablate(
            frame, target="kind", context="site", classifier="mlr", folds=2, **options
        )


def edit_run(folder, change):
    record = json.loads((folder / "run.json").read_bytes())
    change(record)
    (folder / "run.json").write_text(json.dumps(record))


@pytest.fixture(scope="module")
def result():
    return run()


@pytest.fixture(scope="module")
def other():
    return run(seed=1, strategy="weight")


@pytest.fixture
def saved(result, tmp_path, without_figures):
    folder = save_folder(result, tmp_path / "out", extra={"paper.csv": b"1\n"})
    (folder / "notes.txt").write_text("mine")
    return folder


@pytest.mark.parametrize(
    ("classes", "contexts", "options"),
    [
        (TEXTS, TEXTS, {}),
        ([-1, 0, 10], [2, -3, 10, 4], {"holdout_contexts": True}),
        ([True, False], [0.5, 1.5, 2.5, 3.5], {"bins": 2}),
        (TEXTS, ["x", "y"], {"scoring": "log_loss", "strategy": "expand"}),
        ([1.0, 2.5, -3.0], ["x", "y"], {"task": "classify", "strategy": "expand"}),
        ([0.1 + 0.2, -1e-7, 3.0, 1e16], ["x", "y"], {"task": "regress"}),
        ([1, 2, 30], ["x", "y"], {"scoring": "neg_median_absolute_error", "task": "regress"}),
        (["1", "01", "1.0"], ["True", "nan"], {"strategy": "weight"}),
    ],
)
def test_findings_come_back_unchanged(tmp_path, classes, contexts, options):
    result = run(classes, contexts, **options)
    again = load_result(result.save(tmp_path / "first"))
    assert_same(again, result)
    assert contents(again.save(tmp_path / "second")) == contents(tmp_path / "first")


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(
    st.text(st.sampled_from("'\"=+-@,; \t\r\n\\#1.aé\ufeff"), max_size=5),
    st.floats(allow_nan=False),
)
def test_any_text_and_number_come_back(tmp_path_factory, text, number):
    table = pd.DataFrame({"feature": [text], "weight": number, f"{text}x": 1})
    folder = tmp_path_factory.mktemp("stored")
    write_folder(folder, new_run("test"), {"a.csv": table}, {})
    again = read_frame(folder / "a.csv", read_record(folder)["tables"]["a.csv"], {})
    pd.testing.assert_frame_equal(again, table, check_exact=True)


def test_a_spreadsheet_finds_no_formula_and_numbers_stay_numbers(tmp_path):
    files = contents(run(TEXTS, TEXTS[:5], strategy="weight").save(tmp_path))
    text = gzip.decompress(files["predictions.csv.gz"]).decode()
    labels = {row["true"] for row in csv.DictReader(io.StringIO(text, newline=""))}
    assert {"'=1+1", "''=x", "'+1", "'@a", "'-a", "' =1", "-1", "007"} <= labels
    assert b",'=f," in files["weights.csv"]
    assert pd.read_csv(io.BytesIO(files["tests.csv"]))["ci_low"].min() < 0


def test_whole_counts_are_written_as_integers(result, tmp_path):
    table = result.table.assign(correct=np.resize([258.0, 231.4], len(result.table)))
    text = (dataclasses.replace(result, table=table).save(tmp_path) / "table.csv").read_text()
    assert [row["correct"] for row in csv.DictReader(io.StringIO(text))][:2] == ["258", "231.4"]


def test_stored_bytes_hold_no_date(result, tmp_path):
    files = contents(result.save(tmp_path / "first"))
    assert files == contents(run().save(tmp_path / "second"))
    assert files["predictions.csv.gz"][4:8] == bytes(4)


def test_saving_again_replaces_our_files_only(saved, other):
    check(saved)
    other.save(saved)
    assert_same(load_result(saved), other)
    assert (saved / "notes.txt").read_text() == "mine"
    assert not (saved / "paper.csv").exists()
    assert not list(saved.glob(".*"))


@pytest.mark.parametrize("name", ["table.csv", "run.json", "report.html"])
def test_a_foreign_file_with_one_of_our_names_is_kept(result, tmp_path, name):
    (tmp_path / name).write_text('{"files": ["table.csv", "run.json"]}')
    before = contents(tmp_path)
    for action in (check, result.save):
        with pytest.raises(ValueError, match=f"would overwrite '{name}'"):
            action(tmp_path)
    assert contents(tmp_path) == before


def test_the_list_of_files_reaches_nothing_but_plain_files_in_the_folder(saved, other):
    outside = saved.parent / "data.csv"
    outside.write_text("mine")
    (saved / "sub").mkdir()
    (saved / "sub" / "a").write_text("mine")
    (saved / "link").symlink_to(outside)
    names = ["../data.csv", str(outside), "sub", "sub/a", "link", "..", "", 7, ["a"]]
    edit_run(saved, lambda record: record["files"].extend(names))
    other.save(saved)
    assert {path.read_text() for path in (outside, saved / "sub/a", saved / "link")} == {"mine"}


@pytest.mark.parametrize("name", ["../a.csv", "a/b.csv", "table.csv", "Run.json", ""])
def test_an_extra_file_needs_a_plain_name(result, tmp_path, name):
    with pytest.raises(ValueError, match="plain name"):
        save_folder(result, tmp_path, extra={name: b""})


def test_a_place_that_cannot_hold_a_folder_is_refused(tmp_path, monkeypatch):
    check(tmp_path / "new" / "deeper")
    assert not contents(tmp_path)
    (tmp_path / "file").touch()
    for place in ("file", "file/below"):
        with pytest.raises(ValueError, match="is a file"):
            check(tmp_path / place)
    # Permission bits would not stop root.
    monkeypatch.setattr(os, "access", lambda *_: False)
    with pytest.raises(ValueError, match="not writable"):
        check(tmp_path / "new")


@pytest.mark.parametrize(
    ("call", "error"),
    [("fsync", OSError(errno.ENOSPC, "No space left")), ("replace", KeyboardInterrupt())],
)
@pytest.mark.parametrize("takes_effect", [False, True])
def test_a_failure_at_any_step_changes_nothing(
    saved, other, monkeypatch, call, error, takes_effect
):
    real, before, countdown = getattr(os, call), contents(saved.parent), 0

    def failing(*arguments):
        nonlocal countdown
        countdown -= 1
        if countdown or takes_effect:
            real(*arguments)
        if not countdown:
            raise error

    monkeypatch.setattr(os, call, failing)
    # Three files are written, after twelve old ones have moved aside.
    for folder, steps in ((saved, 3 if call == "fsync" else 15), (saved.parent / "a" / "b", 3)):
        for step in range(1, steps + 1):
            countdown = step
            with pytest.raises(type(error)):
                write_folder(folder, other.run, {"table.csv": other.table}, {"report.html": b""})
            assert contents(saved.parent) == before


def test_a_mixture_of_two_results_never_has_a_run_file(saved, other, monkeypatch):
    real, has_run_file = os.replace, []

    def watched(source, target):
        real(source, target)
        has_run_file.append((saved / "run.json").exists())

    monkeypatch.setattr(os, "replace", watched)
    other.save(saved)
    assert has_run_file == [False] * 22 + [True]


def test_redrawing_records_new_files_and_spares_foreign_ones(saved, result, monkeypatch):
    monkeypatch.setattr("ctxnorm.report.result._drawn", lambda _, name: {f"{name}.png": b""})
    (saved / "weights.png").write_text("mine")
    with pytest.raises(ValueError, match=r"weights\.png"):
        redraw_folder(result, saved)
    (saved / "weights.png").unlink()
    check(redraw_folder(result, saved))
    assert {"weights.png", "paper.csv"} <= set(read_record(saved)["files"])
    assert_same(load_result(saved), result)


@pytest.mark.parametrize("name", ["run.json", *TABLE_FILES])
def test_a_missing_or_damaged_file_is_named(saved, name):
    whole = (saved / name).read_bytes()
    for content in (whole[: len(whole) // 2], b"", b"[1]", b"\xff\xfe", b"a,b\n1,2\n"):
        (saved / name).write_bytes(content)
        with pytest.raises(ValueError, match=f"{name} in .* is damaged"):
            load_result(saved)
    (saved / name).unlink()
    with pytest.raises(ValueError, match=f"has no {name}"):
        load_result(saved)


def test_a_missing_incomplete_or_newer_result_is_refused(saved):
    with pytest.raises(ValueError, match="no result folder"):
        load_result(saved / "nowhere")
    edit_run(saved, lambda record: record.pop("answer"))
    with pytest.raises(ValueError, match="lacks 'answer'"):
        load_result(saved)
    edit_run(saved, lambda record: record.pop("design"))
    with pytest.raises(ValueError, match="lacks 'design'"):
        load_result(saved)
    edit_run(saved, lambda record: record.update(kind="forecast"))
    with pytest.raises(ValueError, match=r"kind 'forecast'.*upgrade"):
        load_result(saved)
    edit_run(saved, lambda record: record.update(format_version=99))
    with pytest.raises(ValueError, match=r"format 99.*upgrade"):
        load_result(saved)

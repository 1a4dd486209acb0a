"""Saving a result folder, and reading it back."""

import csv
import dataclasses
import errno
import gzip
import io
import json
import os

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ctxnorm
from ctxnorm.core.messages import collect_warnings
from ctxnorm.report import page
from ctxnorm.report.folder import check_folder, redraw_folder, save_folder
from ctxnorm.report.stored import TABLE_FILES, read_findings, stored_files

TEXTS = ["NA", "", "007", " a", "=1+1", "'=x", "-1", "+1", "@a", "-a", " =1", 'a\r"b",\n', "漢字"]


def run(classes=("a", "b"), contexts=("x", "y"), **options):
    rows = [(label, context) for label in classes for context in contexts] * 4
    frame = pd.DataFrame(rows, columns=["kind", "site"])
    frame["=f"] = np.random.default_rng(0).normal(size=len(frame))
    with collect_warnings():
        return ctxnorm.ablate(
            frame, target="kind", context="site", classifier="mlr", folds=2, **options
        )


def contents(folder):
    return {
        str(path.relative_to(folder)): path.is_file() and path.read_bytes()
        for path in folder.rglob("*")
    }


def assert_same(found, expected):
    for name in TABLE_FILES:
        pd.testing.assert_frame_equal(
            getattr(found, name), getattr(expected, name), check_exact=True
        )
    assert found.run == expected.run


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
def saved(without_figures, result, tmp_path):
    folder = save_folder(result, tmp_path / "out", extra={"paper.csv": b"1\n"})
    (folder / "notes.txt").write_text("mine")
    return folder


def test_a_folder_has_its_files_and_redraws_to_the_same_bytes(result, tmp_path):
    folder = save_folder(result, tmp_path / "a" / "b", extra={"paper.csv": b"1\n"})
    before = contents(folder)
    figures = ["accuracy", "effects", "contexts", "confusion", "weights", "profiles"]
    figures += ["verdicts", "roc"]
    assert set(before) == {
        *TABLE_FILES.values(),
        *("run.json", "report.html", "table.md", "table.tex", "paper.csv"),
        *(f"{name}.{suffix}" for name in figures for suffix in ("png", "pdf")),
    }
    assert json.loads(before["run.json"])["files"] == sorted(before)
    (folder / "report.html").unlink()
    (folder / "accuracy.png").write_bytes(b"")
    assert contents(redraw_folder(folder)) == before
    # A quick check knows every name that a save writes.
    for name in before.keys() - {"paper.csv"}:
        (tmp_path / name).touch()
        with pytest.raises(ValueError, match=name):
            check_folder(tmp_path)
        (tmp_path / name).unlink()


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
def test_findings_come_back_unchanged(without_figures, tmp_path, classes, contexts, options):
    result = run(classes, contexts, **options)
    again = ctxnorm.load_result(result.save(tmp_path))
    assert_same(again, result)
    assert stored_files(again, beside=[]) == stored_files(result, beside=[])


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(
    st.text(st.sampled_from("'\"=+-@,; \t\r\n\\#1.aé\ufeff"), max_size=5),
    st.floats(allow_nan=False),
)
def test_any_text_and_number_come_back(tmp_path_factory, result, text, number):
    changed = dataclasses.replace(
        result, weights=result.weights.assign(feature=text, weight=number)
    )
    folder = tmp_path_factory.mktemp("stored")
    for name, content in stored_files(changed, beside=[]).items():
        (folder / name).write_bytes(content)
    assert_same(read_findings(folder), changed)


def test_a_spreadsheet_finds_no_formula_and_numbers_stay_numbers():
    files = stored_files(run(TEXTS, TEXTS[:5]), beside=[])
    text = gzip.decompress(files["predictions.csv.gz"]).decode()
    labels = {row["true"] for row in csv.DictReader(io.StringIO(text, newline=""))}
    assert {"'=1+1", "''=x", "'+1", "'@a", "'-a", "' =1", "-1", "007"} <= labels
    assert b",'=f," in files["weights.csv"]
    assert pd.read_csv(io.BytesIO(files["tests.csv"]))["ci_low"].min() < 0


def test_whole_counts_are_written_as_integers(result):
    table = result.table[:2].assign(correct=[258.0, 231.4])
    text = stored_files(dataclasses.replace(result, table=table), beside=[])["table.csv"].decode()
    assert [row["correct"] for row in csv.DictReader(io.StringIO(text))] == ["258", "231.4"]


def test_stored_bytes_hold_no_date(result):
    files = stored_files(result, beside=[])
    assert files == stored_files(run(), beside=[])
    assert files["predictions.csv.gz"][4:8] == bytes(4)


def test_saving_again_replaces_our_files_only(saved, other):
    check_folder(saved)
    other.save(saved)
    assert_same(read_findings(saved), other)
    assert (saved / "notes.txt").read_text() == "mine"
    assert not (saved / "paper.csv").exists()
    assert not list(saved.glob(".*"))


@pytest.mark.parametrize("name", ["table.csv", "run.json", "report.html"])
def test_a_foreign_file_with_one_of_our_names_is_kept(without_figures, result, tmp_path, name):
    (tmp_path / name).write_text('{"files": ["table.csv", "run.json"]}')
    before = contents(tmp_path)
    for action in (check_folder, result.save):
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
    check_folder(tmp_path / "new" / "deeper")
    assert not contents(tmp_path)
    (tmp_path / "file").touch()
    for place in ("file", "file/below"):
        with pytest.raises(ValueError, match="is a file"):
            check_folder(tmp_path / place)
    # Permission bits would not stop root.
    monkeypatch.setattr(os, "access", lambda *_: False)
    with pytest.raises(ValueError, match="not writable"):
        check_folder(tmp_path / "new")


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
    # Eleven files are written, after twelve old ones have moved aside.
    for folder, steps in ((saved, 11 if call == "fsync" else 23), (saved.parent / "a" / "b", 11)):
        for step in range(1, steps + 1):
            countdown = step
            with pytest.raises(type(error)):
                other.save(folder)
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
    monkeypatch.setattr(page, "page_files", lambda *_: {"report.html": b"", "weights.png": b""})
    (saved / "weights.png").write_text("mine")
    with pytest.raises(ValueError, match=r"weights\.png"):
        redraw_folder(saved)
    (saved / "weights.png").unlink()
    check_folder(redraw_folder(saved), extra=["paper.csv"])
    assert_same(read_findings(saved), result)


@pytest.mark.parametrize("name", ["run.json", *TABLE_FILES.values()])
def test_a_missing_or_damaged_file_is_named(saved, name):
    whole = (saved / name).read_bytes()
    for content in (whole[: len(whole) // 2], b"", b"[1]", b"\xff\xfe", b"a,b\n1,2\n"):
        (saved / name).write_bytes(content)
        with pytest.raises(ValueError, match=f"{name} in .* is damaged"):
            read_findings(saved)
    (saved / name).unlink()
    with pytest.raises(ValueError, match=f"has no {name}"):
        redraw_folder(saved)


def test_a_missing_incomplete_or_newer_result_is_refused(saved):
    with pytest.raises(ValueError, match="no result folder"):
        read_findings(saved / "nowhere")
    edit_run(saved, lambda record: record.pop("answer"))
    with pytest.raises(ValueError, match="lacks 'answer'"):
        read_findings(saved)
    edit_run(saved, lambda record: record.pop("design"))
    with pytest.raises(ValueError, match="lacks 'design'"):
        read_findings(saved)
    edit_run(saved, lambda record: record.update(format_version=99))
    with pytest.raises(ValueError, match=r"format 99.*upgrade"):
        read_findings(saved)

"""Merged cells, formulas, and the workbooks of other writers."""

import re
import zipfile

import numpy as np
import pandas as pd
import pytest
import xlsxwriter
from pandas.testing import assert_frame_equal

from ctxnorm import ContextWarning
from ctxnorm.tables import read_table

JOINED = ["F1_onset", "F1_mid", "F2_onset", "F2_mid"]
VALUES = [[1.5, 2, 3, 4], [5.5, 7, 7, 9], [2.5, 1, 8, 6], [0.5, 3, 9, 2]]
SAMPLES = [[site, *row] for site, row in zip("aabb", VALUES, strict=True)]
LOWER = ["onset", "mid"] * 2


@pytest.fixture
def path(tmp_path):
    return tmp_path / "book.xlsx"


def write(path, rows, merged=""):
    """A pair in place of a cell is a formula with its value."""
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        for area in merged.split():
            sheet.merge_range(area, None)
        for line, cells in enumerate(rows):
            for at, cell in enumerate(cells):
                more = (cell[0], None, cell[1]) if isinstance(cell, tuple) else (cell,)
                sheet.write(line, at, *more)
    return path


def edited(path, *changes):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in parts.items():
            for old, new in changes:
                text = re.sub(old, new, text)
            archive.writestr(name, text)
    return path


def read(path, **flags):
    return read_table(path, labels=["site"], row_names=False, **flags)


def test_a_context_and_a_feature_merged_down(path):
    frame = pd.DataFrame(
        {"site": ["a"] * 20 + ["b"] * 10, "dose": np.repeat([0.5, 2, 2], 10), "id": range(30)}
    ).assign(u=np.sqrt(np.arange(30)).round(3))
    frame.set_index(["site", "dose", "id"]).to_excel(path)
    assert_frame_equal(read(path), frame, check_dtype=False)


def test_cells_merged_across_and_over_an_empty_row(path):
    rows = [["site", "u", "v"], ["a", 1], [], [None, 2, 2], ["b", 4, 7], ["Source: our own work"]]
    with pytest.warns(ContextWarning, match="Left out row 6: a note"):
        frame = read(write(path, rows, "A2:A4 B2:C2 A6:C7"))
    assert frame.to_numpy().tolist() == [["a", 1, 1], ["a", 2, 2], ["b", 4, 7]]


def test_a_context_merged_above_samples_in_columns(path):
    rows = [["name", "s1", "s2", "s3", "s4"], ["site", "A", None, "B"], ["u", 1, 2, 10, 20]]
    assert read(write(path, rows, "B2:C2 D2:E2"), transpose=True)["site"].tolist() == list("AABB")


@pytest.mark.parametrize(
    ("head", "merged"),
    [
        ([["site", "F1", None, "F2"], [None, *LOWER]], "A1:A2 B1:C1 D1:E1"),
        ([[None, "F1", None, "F2"], ["site", *LOWER]], "B1:C1 D1:E1"),
        ([["Vowels"], ["site", "F1", None, "F2"], [None, *LOWER]], "A1:E1 A2:A3 B2:C2 D2:E2"),
        ([["Vowels"], [], [None, "F1", None, "F2"], ["site", *LOWER]], "A1:E1 B3:C3 D3:E3"),
        ([["Vowels"], ["site", *JOINED]], "A1:E1"),
        ([["Vowels", *[None] * 5, "May"], ["site", *JOINED]], "A1:E1"),
        ([[None, "First", None, "Second"], ["site", *JOINED]], "B1:C1 D1:E1"),
    ],
)
def test_a_header_of_two_rows_is_joined_and_a_title_is_not(path, head, merged):
    wanted = pd.DataFrame(SAMPLES, columns=["site", *JOINED])
    assert_frame_equal(read(write(path, head + SAMPLES, merged)), wanted, check_dtype=False)
    with pytest.raises(ValueError, match=rf"(?i)row {len(head) + 5}\b"):
        read(write(path, [*head, *SAMPLES, ["b", 1, "lost", 3, 4], *SAMPLES * 5], merged))


@pytest.mark.parametrize("level_names", [None, ["formant", "time"]])
@pytest.mark.parametrize("times", [["onset", "mid"], [0, 24]])
@pytest.mark.parametrize("index", [["site"], ["site", "id"]])
def test_the_header_of_two_levels_that_pandas_writes(path, level_names, times, index):
    columns = pd.MultiIndex.from_product([["F1", "F2"], times], names=level_names)
    keys = pd.DataFrame({"site": list("aabb"), "id": list("wxyz")})[index]
    frame = pd.DataFrame(VALUES, keys.set_index(index).index, columns)
    frame.to_excel(path)
    wanted = frame.set_axis([f"{upper}_{lower}" for upper, lower in columns], axis=1)
    assert_frame_equal(read(path), wanted.reset_index(), check_dtype=False)


def test_three_levels_and_the_blank_row_of_an_unnamed_index(path):
    columns = pd.MultiIndex.from_product([["L", "R"], ["F1", "F2"], ["on", "mid"]])
    frame = pd.DataFrame(np.hstack([VALUES, VALUES]), columns=columns)
    frame["site", "", ""] = list("aabb")
    frame.to_excel(path)
    assert list(read(path))[-9:] == [*map("_".join, columns), "site"]
    assert len(read(path)) == 4


def test_a_sample_is_no_second_row_of_names(path):
    rows = [["site", "u", None, "v"], ["a", 1, 1, None], ["b", 2, 3, 4], ["b", 3, 5, 1]]
    with pytest.raises(ValueError, match="Row 2 has '1' in column 'column 3', which has no name"):
        read(write(path, rows, "B1:C1"))


def test_a_formula_that_stores_a_zero_until_it_is_computed(path):
    rows = [["site", "u", "v"], ["a", 0, "=B2*2"], ["b", 0, "=B3*2"]]
    with pytest.raises(ValueError, match="Cell C2 of sheet 'Sheet1' holds a formula without"):
        read(write(path, rows))
    # As Excel saves it.
    assert read(edited(path, (' fullCalcOnLoad="1"', "")))["v"].tolist() == [0, 0]
    rows = [["site", "u", "v"], ["a", 0, ("=B2*2", 0)], ["b", 4, ("=B3*2", 8)]]
    assert read(write(path, rows))["v"].tolist() == [0, 8]


@pytest.mark.parametrize(
    "changes",
    [
        [("<fill>.*?</fill>", "<fill/>")],
        [
            (
                "schemas.openxmlformats.org/(spreadsheetml|officeDocument)/2006",
                r"purl.oclc.org/ooxml/\1",
            ),
            ("<workbook ", '<workbook conformance="strict" '),
        ],
    ],
)
def test_a_form_that_cannot_be_read_is_one_sentence(path, changes):
    with pytest.raises(ValueError, match=r"'book.xlsx' .* save it as an ordinary workbook"):
        read(edited(write(path, [["site", *JOINED], *SAMPLES]), *changes))


def test_a_stored_carriage_return_makes_no_new_label(path):
    frame = read(write(path, [["site\r", "u"], ["a", 1], ["a\r\n", 2], ["b", 4]]))
    assert frame["site"].tolist() == ["a", "a", "b"]


def test_an_error_is_no_label(path):
    write(path, [["site", "u"], ["a", 1], [("=Gone!A1", "#REF!"), 2], ["b", 4]])
    with pytest.raises(ValueError, match="Row 3 has the error #REF! in column 'site'"):
        read(path)
    assert read(path, na=["#REF!"])["site"].isna().tolist() == [False, True, False]

"""Workbooks, Parquet, the limits on a file, and reading as the commands do it."""

import datetime
import gzip
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pytest

from ctxnorm import ContextWarning
from ctxnorm.tables import Reading, formats, read_table

FRAME = pd.DataFrame(
    {"site": list("aabb"), "x": [0.25, 1.234, np.nan, -4e-9], "n": [1000, 20, 3, 4]}
)
ROWS = [["site", "x", "n"], ["a", 0.25, 1000], ["a", 1.234, 20], ["b", "?", 3], ["b", -4e-9, 4]]


def read(path, **flags):
    return read_table(path, Reading(**flags), labels=["site"])


@pytest.fixture
def workbook(tmp_path):
    def save(**sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for title, rows in sheets.items():
            sheet = book.create_sheet(title)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return save


@pytest.mark.parametrize("decimal", [None, ","])
def test_a_sheet_with_a_title_a_margin_and_a_total(workbook, decimal):
    rows = [["Field study"], [], *([None, *row] for row in ROWS), [None, "Total", 1.484, 1027]]
    with pytest.warns(ContextWarning, match="Left out row 8"):
        pd.testing.assert_frame_equal(read(workbook(data=rows), decimal=decimal), FRAME)


def test_the_sheet_with_the_named_columns_is_chosen(workbook):
    path = workbook(notes=[["Read me"]], key=[["code", "meaning"], [1, "ill"]], data=ROWS)
    pd.testing.assert_frame_equal(read(path), FRAME)


def test_two_such_sheets_need_the_flag(workbook):
    path = workbook(Spring=ROWS[:3], Autumn=ROWS)
    with pytest.raises(ValueError, match=r"'Spring', 'Autumn' each hold a table.* --sheet"):
        read(path)
    with pytest.raises(ValueError, match="nearest names are 'Autumn'"):
        read(path, sheet="Autum")
    pd.testing.assert_frame_equal(read(path, sheet="autumn"), FRAME)


def test_a_formula_without_a_value_is_no_gap(workbook):
    with pytest.raises(ValueError, match="Cell B6 of sheet 'data' holds a formula"):
        read(workbook(data=[*ROWS, ["b", "=B2*2", 5]]))


def test_dates_and_booleans_of_a_sheet_are_text(workbook):
    path = workbook(data=[["site", "ill", "x"], [datetime.date(2020, 1, 2), True, 1]])
    assert read(path).iloc[0].tolist() == ["2020-01-02", "TRUE", 1]


def test_parquet_keeps_its_types_and_loses_the_index(tmp_path):
    frame = FRAME.astype({"site": "category"}).assign(ill=[True, False] * 2, small=np.float32(0.1))
    stored = frame.assign(price=Decimal("0.10"))
    stored.set_axis([9, 3, 5, 4]).to_parquet(tmp_path / "t.parquet")
    pd.testing.assert_frame_equal(read(tmp_path / "t.parquet"), frame.assign(price=0.1))


@pytest.mark.parametrize(
    ("cells", "message"),
    [([1, np.inf, 2, 3], "Row 2 has 'inf'"), ([[1], [2], [3], [4]], "lists or records")],
)
def test_parquet_columns_that_are_no_features(tmp_path, cells, message):
    FRAME.assign(odd=cells).to_parquet(tmp_path / "t.parquet")
    with pytest.raises(ValueError, match=message):
        read(tmp_path / "t.parquet")
    assert len(read_table(tmp_path / "t.parquet", Reading(), ignored=["odd"])) == 4


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("t.xlsx", "not an xlsx workbook"),
        ("t.parquet", "not a Parquet file"),
        ("t.csv.gz", "not a whole gzip file"),
        ("t.xls", "save it as CSV"),
        ("t.parquet.gz", "save it as CSV"),
    ],
)
def test_a_file_that_is_not_what_its_name_says(tmp_path, name, message):
    (tmp_path / name).write_text("site,x\na,1\n")
    with pytest.raises(ValueError, match=message):
        read(tmp_path / name)


def test_a_missing_file_and_a_folder(tmp_path):
    with pytest.raises(ValueError, match="does not exist"):
        read(tmp_path / "absent.csv")
    with pytest.raises(ValueError, match="not a regular file"):
        read(tmp_path)


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(2**30 + 1)
    with pytest.raises(ValueError, match="more than 1 GiB"):
        read(tmp_path / "huge.csv")


@pytest.mark.parametrize("name", ["t.csv.gz", "t.parquet", "t.xlsx"])
def test_the_limit_counts_uncompressed_bytes(tmp_path, monkeypatch, name):
    path, frame = tmp_path / name, pd.DataFrame({"site": ["a" * 20] * 1500, "x": 1})
    writer = {".gz": frame.to_csv, ".parquet": frame.to_parquet, ".xlsx": frame.to_excel}
    writer[path.suffix](path, index=False)
    monkeypatch.setattr(formats, "MAX_BYTES", path.stat().st_size + 1)
    with pytest.raises(ValueError, match="GiB of uncompressed data"):
        read(path)


def test_too_many_columns(tmp_path):
    (tmp_path / "wide.csv").write_text(",".join(f"c{at}" for at in range(50_001)))
    with pytest.raises(ValueError, match="50,001 columns; the limit is 50,000"):
        read(tmp_path / "wide.csv")


def test_an_endless_line_is_refused_before_it_is_split(tmp_path):
    (tmp_path / "t.gz").write_bytes(gzip.compress(b"site,x\n" + b"1," * 2**23 + b"1", 1))
    with pytest.raises(ValueError, match="a line of over 16,777,216 characters"):
        read(tmp_path / "t.gz")


def test_the_commands_pass_on_every_reading_flag(command, tmp_path):
    text = "1:2:3\nsite:x:y\né:1.000:1\né:3.000:lost\né:2.000:3\n"
    (tmp_path / "in.txt").write_bytes(text.encode("cp1252"))
    flags = "--sep : --decimal , --encoding cp1252 --skip-rows 1 --na lost --method center"
    assert command(f"normalize in.txt --context site --out out.txt {flags}").code == 0
    assert (tmp_path / "out.txt").read_text("cp1252") == "site:x:y\né:-1000:-1\né:1000:\né:0:1\n"

"""Workbooks, Parquet, the limits on a file, and reading as the commands do it."""

import datetime
import gzip
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ctxnorm import ContextWarning
from ctxnorm.core import memory
from ctxnorm.tables import read_table

FRAME = pd.DataFrame(
    {"site": list("aabb"), "x": [0.25, 1.234, np.nan, -4e-9], "n": [1000, 20, 3, 4]}
)
ROWS = [["site", "x", "n"], ["a", 0.25, 1000], ["a", 1.234, 20], ["b", "?", 3], ["b", -4e-9, 4]]


def read(path, **flags):
    return read_table(path, context="site", row_names=False, **flags)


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
    assert len(read_table(tmp_path / "t.parquet", ignore="odd")) == 4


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


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.parquet", "t.xlsx"])
def test_a_file_too_large_for_memory_is_refused_unread(tmp_path, monkeypatch, name):
    path, frame = tmp_path / name, pd.DataFrame({"site": ["a" * 20] * 1500, "x": 1})
    writer = {".parquet": frame.to_parquet, ".xlsx": frame.to_excel}
    writer.get(path.suffix, frame.to_csv)(path, index=False)
    monkeypatch.setattr(memory, "available_memory", lambda: 2 * path.stat().st_size)
    with pytest.raises(ValueError, match=f"Reading '{name}' needs about .* GB of memory"):
        read(path)


def test_any_number_of_columns(tmp_path):
    values = np.arange(40_000).reshape(2, -1) / 4
    lines = [
        ",".join(f"c{at}" for at in range(20_000)),
        *(",".join(map(str, row)) for row in values),
    ]
    (tmp_path / "wide.csv").write_text("\n".join(lines))
    np.testing.assert_array_equal(read(tmp_path / "wide.csv"), values)


@pytest.mark.parametrize("ids", [[1, 2, 3, 4], [90, 3, 57, 4], list("pqrs")])
@pytest.mark.parametrize("name", ["patient", None])
def test_pandas_index_is_no_feature_and_comes_out_unchanged(command, ids, name):
    frame = pd.DataFrame({"site": list("aabb"), "x": [1.0, 3, 10, 30]}, pd.Index(ids, name=name))
    stored = frame.set_axis(pd.RangeIndex(1, 5, name=name)) if ids[0] == 1 else frame
    stored.to_parquet("in.parquet")
    assert list(read(Path("in.parquet"))) == ["site", "x"]
    assert command("normalize in.parquet --context site --method center --out o.parquet").code == 0
    pd.testing.assert_frame_equal(pd.read_parquet("o.parquet"), frame.assign(x=[-1.0, 1, -10, 10]))


def test_an_index_that_is_named_has_its_role(tmp_path):
    FRAME.set_index("site").to_parquet(tmp_path / "t.parquet")
    pd.testing.assert_frame_equal(read(tmp_path / "t.parquet"), FRAME)


@pytest.mark.parametrize(
    ("sites", "expected"),
    [
        ([Decimal(10**17), Decimal(10**17 + 1)], ["100000000000000000", "100000000000000001"]),
        (pd.Categorical(["NA", "a ", "a"]), [None, "a", "a"]),
        (pd.period_range("2020-01", periods=2, freq="M"), ["2020-01", "2020-02"]),
    ],
    ids=["decimal", "category", "period"],
)
def test_parquet_labels_follow_the_rules_for_text(tmp_path, sites, expected):
    pd.DataFrame({"site": sites, "x": 1}).to_parquet(tmp_path / "t.parquet")
    found = read(tmp_path / "t.parquet")["site"]
    assert [None if pd.isna(site) else site for site in found] == expected


def test_a_partitioned_folder_is_one_table(tmp_path):
    FRAME.to_parquet(tmp_path / "parts", partition_cols=["site"])
    pd.testing.assert_frame_equal(read(tmp_path / "parts")[list(FRAME)], FRAME)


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


def test_partitions_keep_their_spelling(tmp_path):
    FRAME.assign(site=["007", "01", "1", "1"]).to_parquet(tmp_path / "p", partition_cols=["site"])
    assert read(tmp_path / "p")["site"].tolist() == ["007", "01", "1", "1"]


def test_the_files_of_a_folder_may_differ(tmp_path):
    pd.DataFrame({"site": [1], "x": [1]}).to_parquet(tmp_path / "a.pq")
    pd.DataFrame({"y": [7.0], "site": ["b"], "x": [2.5]}).to_parquet(tmp_path / "b.pq")
    expected = pd.DataFrame({"site": ["1", "b"], "x": [1, 2.5], "y": [np.nan, 7]})
    pd.testing.assert_frame_equal(read(tmp_path), expected)


def test_an_index_that_no_longer_fits_its_rows_is_none(tmp_path):
    table = pa.Table.from_pandas(FRAME.set_axis(pd.RangeIndex(10, 14, name="id")))
    pq.write_table(table.take([1, 3]), tmp_path / "t.parquet")
    found = read_table(tmp_path / "t.parquet")
    pd.testing.assert_frame_equal(found, pd.read_parquet(tmp_path / "t.parquet"))


@pytest.mark.parametrize("na", ["-999.9", "x=-999.9"])
def test_na_finds_its_number_in_a_narrow_float(tmp_path, na):
    FRAME.assign(x=np.float32([1, -999.9, 2, 3])).to_parquet(tmp_path / "t.parquet")
    np.testing.assert_array_equal(read(tmp_path / "t.parquet", na=na)["x"], [1, np.nan, 2, 3])


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("decimal", [None, ","])
def test_a_numeric_cell_is_never_read_again_as_text(workbook, transpose, decimal):
    rows = [["id", "site", "x"], ["p", "a", 2.345], ["q", "a", 7], ["r", "b", "1.234,5"]]
    path = workbook(data=zip(*rows, strict=True) if transpose else rows)
    assert read(path, transpose=transpose, decimal=decimal)["x"].tolist() == [2.345, 7, 1234.5]


def test_nor_is_a_number_of_a_transposed_parquet_file(tmp_path):
    pd.DataFrame({"id": ["x"], "p": [2.345], "q": [1.5]}).to_parquet(tmp_path / "t.parquet")
    assert read(tmp_path / "t.parquet", transpose=True, decimal=",")["x"].tolist() == [2.345, 1.5]


@pytest.mark.parametrize("out", ["o.parquet", "o.xlsx"])
def test_columns_that_are_copied_are_numbers_unless_their_spelling_matters(command, out):
    rows = ["1.10,20.0,1e-05,007,1.10", "1.10,21.50,0.5,8,1.2", "1.10,25,NA,9,1.1"]
    lines = [f"{row},{x}" for row, x in zip(rows, (1, 5, 2), strict=True)]
    Path("in.csv").write_text("\n".join(["site,age,p,code,version,x", *lines]))
    ignored = "--ignore p --ignore code --ignore version"
    assert (
        command(f"harmonize in.csv --context site --covariate age {ignored} --out {out}").code == 0
    )
    written = pd.read_parquet(out) if out == "o.parquet" else pd.read_excel(out, dtype=object)
    assert written.iloc[0, :5].tolist() == ["1.10", 20, 1e-05, "007", "1.10"]

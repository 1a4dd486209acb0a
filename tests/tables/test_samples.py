"""Samples in columns, and sample sheets."""

from pathlib import Path

import pandas as pd
import pytest

from ctxnorm import ContextWarning
from ctxnorm.tables import read_table

MATRIX = "name,s1,s2,s3,s4\nm1,1,2,10,20\nm2,4,8,5,7\n"
ANNOTATED = MATRIX.replace("\nm1", "\nbatch,A,A,B,B\nm1")
SHEET = "sample,batch,age\ns3,B,30\ns1,A,10\ns4,B,40\ns2,A,20\n"
CENTERED = "name,s1,s2,s3,s4\nm1,-0.5,0.5,-5,5\nm2,-2,2,-1,1\n"
NORMALIZE = "normalize in.csv --context batch --method center --out out.csv"
JOINED = f"{NORMALIZE} --transpose --samples sheet.csv"


@pytest.fixture
def run(command):
    def run(line, table=MATRIX, sheet=SHEET):
        Path("in.csv").write_text(table)
        Path("sheet.csv").write_text(sheet)
        return command(line)

    return run


def test_the_output_keeps_the_orientation(run):
    assert run(f"{NORMALIZE} --transpose", ANNOTATED).code == 0
    assert Path("out.csv").read_text() == CENTERED.replace("\nm1", "\nbatch,A,A,B,B\nm1")


@pytest.mark.parametrize("corner", ["name,", ",", ""])
def test_samples_are_matched_by_name_and_the_sheet_is_not_written(run, corner):
    table = MATRIX.replace("name,", corner).replace(",", "\t")
    assert run(JOINED, table).code == 0
    assert Path("out.csv").read_text().replace("\t", ",") == CENTERED.replace(
        "name,", corner or ","
    )


def test_a_typed_output_holds_numbers(run):
    assert run(JOINED.replace("out.csv", "out.parquet")).code == 0
    assert pd.read_parquet("out.parquet").set_index("name")["s3"].to_dict() == {"m1": -5, "m2": -1}


def test_a_sheet_also_joins_samples_in_rows(run):
    table = "id,m1\ns4,20\ns1,1\ns3,10\ns2,2\n"
    assert run(f"{NORMALIZE} --samples sheet.csv", table).code == 0
    assert Path("out.csv").read_text() == "id,m1\ns4,5\ns1,-0.5\ns3,-5\ns2,0.5\n"


@pytest.fixture
def read(tmp_path):
    def read(sheet=SHEET, **keywords):
        (tmp_path / "in.csv").write_text(MATRIX)
        (tmp_path / "sheet.csv").write_text(sheet)
        samples = str(tmp_path / "sheet.csv")
        return read_table(tmp_path / "in.csv", transpose=True, samples=samples, **keywords)

    return read


def test_only_the_named_columns_of_a_sheet_are_used(read):
    expected = pd.DataFrame(
        {"m1": [1, 2, 10, 20], "m2": [4, 8, 5, 7], "batch": list("AABB")},
        pd.Index(["s1", "s2", "s3", "s4"], name="name"),
    )
    pd.testing.assert_frame_equal(read(context="batch"), expected)
    for more in ({"features": ["m*", "age"]}, {"context": "batch", "whole_sheet": True}, {}):
        assert read(**more)["age"].tolist() == [10, 20, 30, 40]
    with pytest.warns(ContextWarning, match="lacks the sample 's9'"):
        read(SHEET + "s9,B,1\n")


@pytest.mark.parametrize(
    ("line", "table", "sheet", "message"),
    [
        (NORMALIZE, ANNOTATED, SHEET, "give --transpose"),
        (NORMALIZE, ANNOTATED.replace("A,A,B,B", "1,1,2,2"), SHEET, "give --transpose"),
        (f"{NORMALIZE} --samples sheet.csv", MATRIX, SHEET, "give --transpose"),
        (JOINED, MATRIX, SHEET.replace("s4,B,40\n", ""), "lacks the sample 's4'"),
        (JOINED, MATRIX, SHEET + "s1,B,1\n", "more than one row for the sample 's1'"),
        (JOINED, MATRIX.replace("s2", "s1"), SHEET, "named 's1'"),
        (JOINED, MATRIX.replace("m2", "m1"), SHEET, "More than one row is named 'm1'"),
        (JOINED, ANNOTATED, SHEET, "have a column named 'batch'"),
        (JOINED, MATRIX.replace("8", "oops"), SHEET, "Column 3 has 'oops' in row 'm2'"),
        (JOINED.replace("out.csv", "sheet.csv"), MATRIX, SHEET, "it is the input file"),
    ],
)
def test_a_mistake_is_named(run, line, table, sheet, message):
    finished = run(line, table, sheet)
    assert (finished.code, message in finished.err) == (2, True), finished.err

"""Reading text files: the clean file's result, or a message that names the cause."""

import csv
import gzip
import io
import random
import warnings

import numpy as np
import pandas as pd
import pytest

from ctxnorm import ContextWarning
from ctxnorm.tables import formats, read_table

HEADER = "site,kind,x,y\n"
UPPER = "Zürich,u,1.5,10\nZürich,v,-2.5,21\nZürich,u,8.5,33\n"
LOWER = "Oslo,v,4.5,47\nOslo,u,5.5,52\nOslo,v,7.5,68\n"
BODY = UPPER + LOWER
CLEAN = HEADER + BODY
SEMICOLONS = CLEAN.replace(",", ";")
EXPECTED = pd.DataFrame(
    {
        "site": ["Zürich"] * 3 + ["Oslo"] * 3,
        "kind": list("uvuvuv"),
        "x": [1.5, -2.5, 8.5, 4.5, 5.5, 7.5],
        "y": [10, 21, 33, 47, 52, 68],
    }
)


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", labels=("site", "kind"), **flags):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, labels=labels, row_names=False, **flags)

    return read


@pytest.fixture(params=["one block", "two rows a block"])
def blocks(request, monkeypatch):
    if request.param != "one block":
        monkeypatch.setattr(formats, "BLOCK_CELLS", 8)


def each_line(change, text=CLEAN):
    return "".join(change(line) + "\n" for line in text.splitlines())


def with_x(*cells, sep=","):
    """A table whose feature x has these cells."""
    return f"site{sep}x\n" + "".join(f'a{sep}"{cell}"\n' for cell in cells)


def cases(named):
    return [pytest.param(value, id=name) for name, value in named.items()]


SAME = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "declared separator": "sep=;\n" + SEMICOLONS,
    "decimal commas": SEMICOLONS.replace(".", ","),
    "quoted decimal commas": each_line(
        lambda line: '"' + line.replace(",", '","').replace(".", ",") + '"'
    ),
    "byte-order mark": "\ufeff" + CLEAN,
    "byte-order mark and quotes": '\ufeff"site"' + CLEAN[4:],
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN[:-1],
    "empty rows": "\n" + HEADER + "\n" + UPPER + ",,,\n  \n" + LOWER + "\n\n",
    "padding": each_line(lambda line: " " + line.replace(",", " ,\u00a0") + "\t "),
    "padded quotes": each_line(lambda line: '"' + line.replace(",", '" , "') + '" '),
    "trailing separators": each_line(lambda line: line + ",,"),
    "empty first column": each_line(lambda line: "," + line),
    "title": "Field study, second wave\nExported 2024-01-02\n\n" + CLEAN,
    "padded title": "Field study,,,\n,,,\n" + CLEAN,
    "title that names a column": "site\n" + CLEAN,
    "heading over two columns": ",,size,\n" + CLEAN,
    "pandas index": EXPECTED.to_csv(),
    "R row names": HEADER + "".join(f'"{n}",{row}\n' for n, row in enumerate(BODY.split())),
    "R row names without quotes": (
        HEADER + "".join(f"s{n},{row}\n" for n, row in enumerate(BODY.split()))
    ).replace(",", "\t"),
    "quotes and CRLF": each_line(lambda line: '"' + line.replace(",", '",', 1) + "\r"),
    "decomposed accent": CLEAN.replace("ü", "u\u0308", 1),
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "exponent": CLEAN.replace("1.5", "15E-1"),
}


@pytest.mark.filterwarnings("ignore:.*'s0'.* taken for row names")
@pytest.mark.parametrize("text", cases(SAME))
def test_a_file_as_people_save_it_gives_the_clean_table(read, blocks, text):
    pd.testing.assert_frame_equal(read(text), EXPECTED)


@pytest.mark.parametrize(("name", "sep"), [("t.csv.gz", ","), ("T.TSV.GZ", "\t"), ("t.gz", ";")])
def test_gzip(read, name, sep):
    packed = gzip.compress(CLEAN.replace(",", sep).encode())
    pd.testing.assert_frame_equal(read(packed, name), EXPECTED)
    with pytest.raises(ValueError, match="not a whole gzip file"):
        read(packed[:-10], name)


def test_names_in_another_letter_case_find_the_header_and_the_roles(read):
    text = "first,second\nSite,Code,x\na,007,1\nb,7,2\n"
    assert read(text, labels=["SITE", "code"])["Code"].tolist() == ["007", "7"]


def test_a_byte_order_mark_goes_with_an_explicit_utf8(read):
    text = SAME["byte-order mark and quotes"]
    pd.testing.assert_frame_equal(read(text, encoding="UTF8"), EXPECTED)


@pytest.mark.parametrize("gap", ["", "?", "NA", "N/A", "#N/A", "NaN", "null", " ? "])
def test_gaps_among_numbers(read, gap):
    np.testing.assert_array_equal(read(with_x(1.5, gap, 3))["x"], [1.5, np.nan, 3])


def test_na_adds_words_and_numbers(read):
    x = read(with_x(1, "-999.0", "lost", "?"), na=["-999", "lost"])["x"]
    np.testing.assert_array_equal(x, [1, np.nan, np.nan, np.nan])


@pytest.mark.parametrize(
    "labels", [["i", "I"], ["01", "1"], ["None", "null", "nan"], ["=1+1", "TRUE"], ["1" * 20, "2"]]
)
def test_labels_keep_their_spelling(read, labels):
    assert read(with_x(*labels), labels=["site", "x"])["x"].tolist() == labels


def test_labels_that_are_one_number_stay_apart(read):
    with pytest.warns(ContextWarning, match="read as text"):
        assert read(with_x("1.1", "1.10"), labels=["x"])["x"].tolist() == ["1.1", "1.10"]


@pytest.mark.parametrize(
    ("cells", "sep", "values"),
    [
        (["1,234.5", "1,000", "7"], ",", [1234.5, 1000, 7]),
        (["1.234,5", "1.000", "7"], ";", [1234.5, 1000, 7]),
        (["1 234,5", "2'000"], ";", [1234.5, 2000]),
        (["1.234", "2.345"], ",", [1.234, 2.345]),
        (["1,234", "0,5"], ";", [1.234, 0.5]),
    ],
)
def test_decimal_and_thousands_marks(read, cells, sep, values):
    assert read(with_x(*cells, sep=sep))["x"].tolist() == values


@pytest.mark.parametrize(("mark", "other", "sep"), [(",", ".", ","), (".", ",", ";")])
def test_a_mark_that_could_be_either_needs_decimal(read, mark, other, sep):
    text = with_x(f"1{mark}234", f"2{mark}500", sep=sep)
    with pytest.raises(ValueError, match=r"Line 2 .* decimals or thousands: give --decimal"):
        read(text)
    assert read(text, decimal=mark)["x"].tolist() == [1.234, 2.5]
    assert read(text, decimal=other)["x"].tolist() == [1234, 2500]


@pytest.mark.parametrize("word", ["lost", "<5", "#DIV/0!", "inf", "3 mm", "-", "total"])
def test_a_stray_word_never_makes_categories(read, blocks, word):
    text = CLEAN.replace("5.5", word)
    with pytest.raises(ValueError, match=r"Line 6 has .* in column 'x'.* --na .* --ignore"):
        read(text)
    pd.testing.assert_frame_equal(read(text, na=[word]), EXPECTED.replace(5.5, np.nan))
    assert read(text, ignore="X")["x"][4] == read(text, features="y")["x"][4] == word


@pytest.mark.parametrize(
    ("cells", "message"),
    [(["1", "2", "more", "more"], "mixes words and numbers"), (["5 mg", "7 g"], "remove the unit")],
)
def test_doubtful_categories_draw_a_warning(read, cells, message):
    with pytest.warns(ContextWarning, match=message):
        assert read(with_x(*cells))["x"].tolist() == cells


@pytest.mark.parametrize("form", ["{} mm", "{}mm", "{}%", "${}", "{}\u00a0mg/dL", "{} °C"])
def test_a_unit_in_every_cell_is_dropped_aloud(read, blocks, form):
    cells = [form.format(number) for number in (39.1, 40, 2.5, 7.25)] + ["NA"]
    with pytest.warns(ContextWarning, match="'x' is read as numbers, without the unit"):
        np.testing.assert_array_equal(read(with_x(*cells))["x"], [39.1, 40, 2.5, 7.25, np.nan])


@pytest.mark.parametrize("cells", [["1A", "2A"], ["2020-01", "2020-02"], ["10:30", "11:30"]])
def test_codes_that_start_with_a_number_have_no_unit(read, cells):
    assert read(with_x(*cells))["x"].tolist() == cells


def test_a_column_that_turns_to_words_late_keeps_its_early_spelling(read, blocks):
    cells = ["01", "02"] * 8 + ["more"] * 8
    with pytest.warns(ContextWarning, match="mixes words and numbers"):
        assert read(with_x(*cells))["x"].tolist() == cells


NOT_SAMPLES = {
    "total": (CLEAN + "Total,,25,231\n", "8"),
    "total with all labels": (CLEAN + "TOTAL,both,25,231\n", "8"),
    "total without a word": (CLEAN + ",,25,231\n", "8"),
    "total in another language": (CLEAN + "Razem,,25,231\n", "8"),
    "mean without a word": (CLEAN + ",,4.17,38.5\n", "8"),
    "total on top": (HEADER + "Total,both,25,231\n" + BODY, "2"),
    "stale total": (CLEAN + "Total,,1,2\n", "8"),
    "statistics": (CLEAN + "Mean,,4.17,38.5\nSD,,4.1,21.3\nN,,6,6\n", "8, 9, 10"),
    "subtotals": (HEADER + UPPER + "Sum,,7.5,64\n" + LOWER + "Sum,,17.5,167\n", "5, 9"),
    "subtotals above": (HEADER + "Sum,,7.5,64\n" + UPPER + "Sum,,17.5,167\n" + LOWER, "2, 6"),
    "units": (HEADER + ",,mm,kg\n" + BODY, "2"),
    "units in brackets": (HEADER + "(name),-,(mm),[kg]\n" + BODY, "2"),
    "header again": (HEADER + UPPER + HEADER + LOWER, "5"),
    "note": (CLEAN + "\nSource: the lab book\n", "9"),
}


@pytest.mark.parametrize("case", cases(NOT_SAMPLES))
def test_rows_that_are_no_samples_are_left_out_aloud(read, blocks, case):
    text, lines = case
    with pytest.warns(ContextWarning, match=f"Left out line {lines}: "):
        pd.testing.assert_frame_equal(read(text), EXPECTED)


SAMPLES = {
    "a class called average": CLEAN.replace(",v,", ",average,"),
    "a context called total": CLEAN.replace("Oslo", "Total"),
    "a single row of a class called ALL": CLEAN + "Oslo,ALL,1,2\n",
    "an unlabelled row near the mean": CLEAN + "Oslo,,4,39\n",
    "counts that partly equal their sums": (
        "site,kind,p,q,r,s\na,u,1,0,0,1\na,v,0,1,0,1\nb,u,0,0,1,1\n"
        "b,v,0,0,0,1\na,u,0,0,0,1\nb,v,1,1,1,0\n"
    ),
}


@pytest.mark.parametrize("text", cases(SAMPLES))
def test_samples_that_resemble_a_summary_stay(read, blocks, text):
    pd.testing.assert_frame_equal(read(text), pd.read_csv(io.StringIO(text)))


REFUSED = {
    "empty": ("\n \n", "is empty"),
    "header only": (HEADER, "no rows of data"),
    "no header": ("1,2,3\n4,5,6\n", "Line 1 .* looks like data, not column names"),
    "data above the header": (UPPER + CLEAN, "above the column names.* --skip-rows 3"),
    "repeated name": (CLEAN.replace("x,y", "x,x"), "more than one column named 'x'"),
    "column without a name": (CLEAN.replace("x,y", ",y"), "no name.* --ignore 'column 3'"),
    "short row": (CLEAN.replace(",21", ""), "Line 3 ends with '-2.5' after 3 of the header's 4"),
    "long row": (CLEAN.replace("5.5", "5,5"), "Line 6 has '52' beyond the last"),
    "open quote": (CLEAN.replace("Oslo,u", '"Oslo,u'), "Line 6 .* opens a quote"),
    "open quote on top": ('"' + CLEAN, "Line 1 .* opens a quote"),
    "open quote at the end": (CLEAN.replace(",68", ',"68'), "Line 7 .* opens a quote"),
    "two open quotes": (CLEAN.replace("Oslo,v", '"Oslo,v'), "Line 5 .* opens a quote"),
    "two decimal marks": (SEMICOLONS.replace("5.5", "5,5"), "Line 6 .* decimal mark '.'"),
    "perhaps a total": (CLEAN + "Total,u,1,2\n", "Line 8 .* may be a summary"),
    "line after a cell of two lines": ('site,x\n"a\nb",1\nc,2\nd,oops\n', "Line 5 has 'oops'"),
}


@pytest.mark.parametrize("case", cases(REFUSED))
def test_a_refusal_names_the_line_and_the_cause(read, blocks, case):
    with pytest.raises(ValueError, match=case[1]):
        read(case[0])


@pytest.mark.parametrize(
    ("content", "flags", "named"),
    [
        (CLEAN.encode("cp1252"), {"encoding": "cp1252"}, "--encoding"),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}, "--encoding"),
        (CLEAN.replace(",", "  "), {"sep": "space"}, "--sep"),
        (UPPER + CLEAN, {"skip_rows": 3}, "--skip-rows 3"),
    ],
    ids=["cp1252", "utf-16", "spaces", "rows above"],
)
def test_the_flag_that_a_refusal_names_mends_it(read, content, flags, named):
    with pytest.raises(ValueError, match=named):
        read(content)
    pd.testing.assert_frame_equal(read(content, **flags), EXPECTED)


@pytest.mark.parametrize(
    "flags",
    [{"sep": "ab"}, {"decimal": ";"}, {"encoding": "gzip"}, {"skip_rows": -1}, {"sheet": "one"}],
)
def test_a_bad_flag_is_named(read, flags):
    with pytest.raises(ValueError, match="--" + next(iter(flags)).replace("_", "-")):
        read(CLEAN, **flags)


@pytest.mark.parametrize("sep", ",;\t|")
def test_what_the_csv_module_writes_comes_back(read, blocks, sep):
    draw = random.Random(ord(sep))
    for n_rows in (1, 2, 3, 8, 8):
        words = [
            "".join(draw.choices('ab ,;|"\n\r\té', k=draw.randrange(6))) for _ in range(n_rows)
        ]
        numbers = [draw.uniform(-1, 1) * 10.0 ** draw.randint(-20, 12) for _ in words]
        counts = [draw.randint(-(10**9), 10**9) for _ in words]
        rows = [(f"w{word}w", *rest) for word, *rest in zip(words, numbers, counts, strict=True)]
        csv.writer(text := io.StringIO(), delimiter=sep).writerows([("site", "x", "n"), *rows])
        assert list(read(text.getvalue(), decimal=".").itertuples(index=False, name=None)) == rows


def test_small_counts_and_rating_words_lose_no_row(read):
    draw = np.random.default_rng(0)
    for _ in range(30):
        frame = pd.DataFrame(draw.poisson(0.5, (12, 4)), columns=list("pqrs"))
        frame["site"] = draw.permutation(["poor", "average", "good"] * 4)
        frame["kind"] = draw.choice(["y", "n"], 12)
        with warnings.catch_warnings(action="ignore"):
            pd.testing.assert_frame_equal(read(frame.to_csv(index=False)), frame)


@pytest.mark.filterwarnings("ignore::ctxnorm.ContextWarning")
def test_the_table_notes_what_its_numbers_no_longer_show(read):
    assert read(CLEAN).attrs == {}
    assert read(HEADER + "(name),-,(mm),[kg]\n" + BODY).attrs == {"units": {"x": "mm", "y": "kg"}}
    found = read("site,kind,x\n1.10,2.5,3 cm\n1.2,3.0,4 cm\n").attrs
    assert found == {"units": {"x": "cm"}, "spellings": {"site": {"1.1": "1.10"}, "kind": {}}}


def test_na_can_hold_for_one_column(read, blocks):
    table = read("site,x,y\n0,0,0\n1,2.5,3\n", na="X=0")
    np.testing.assert_array_equal(table, [[0, np.nan, 0], [1, 2.5, 3]])


def test_a_region_called_na(read):
    text = "site,kind,x\nEU,1,1\nNA,NA,NA\nAS,2,3\n"
    with pytest.raises(ValueError, match=r"'NA' beside 'EU': give --not-na NA .* or --na NA"):
        read(text)
    kept = read(text, not_na="NA")
    assert kept["site"].tolist() == ["EU", "NA", "AS"]
    np.testing.assert_array_equal(kept[["kind", "x"]], [[1, 1], [np.nan, np.nan], [2, 3]])
    assert read(text, na="NA")["site"].isna().tolist() == [False, True, False]
    assert read(text.replace("EU", "CN"))["site"].isna().sum() == 1


@pytest.mark.parametrize(("order", "date"), [("dmy", "2021-04-03"), ("mdy", "2021-03-04")])
def test_date_order_settles_dates_among_the_labels(read, order, date):
    table = read("site,kind,x\n03/04/2021,u,1\n,v,2\n", date_order=order)
    assert table.fillna("").to_numpy().tolist() == [[date, "u", 1], ["", "v", 2]]


def test_measurements_in_different_units_are_no_categories(read):
    with pytest.raises(ValueError, match=r"different units, such as '.* mm', '5 cm'.* --ignore"):
        read(with_x("5 cm", *(f"{n} mm" for n in range(20, 40))))

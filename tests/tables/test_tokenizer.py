"""The tokenizer against Python's csv module, on text that no program would write."""

import csv
import io
import random

import pytest

from ctxnorm.tables.tokenizer import tokenize


def by_the_csv_module(text, sep):
    """The rows, the lines above each, and the text from the first open or stray quote on."""
    lines, dialect = list(io.StringIO(text, newline="")), {"delimiter": sep, "skipinitialspace": 1}
    reader, rows, bounds = csv.reader([*lines, "end\n"], **dialect), [], [0]
    for row in reader:
        if reader.line_num > len(lines):
            break
        spanned = lines[bounds[-1] : reader.line_num]
        try:
            next(csv.reader(spanned, strict=len(spanned) > 1, **dialect))
        except csv.Error:
            break
        rows.append([cell.strip() for cell in row] or [""])
        bounds.append(reader.line_num)
    return rows, bounds, "".join(lines[bounds[-1] :])


@pytest.mark.parametrize("sep", ",\t §")
def test_any_text_is_cut_as_the_csv_module_cuts_it(sep):
    draw = random.Random(0)
    weights = {"a": 9, "é": 3, '"': 12, " ": 6, "\n": 3, "\r": 1, "\r\n": 1, sep: 9}
    for length in list(range(25)) * 6:
        text = "".join(draw.choices(list(weights), weights.values(), k=length)) + "\n"
        tokens = tokenize(text, sep)
        found = tokens.rows(), tokens.bounds.tolist(), tokens.rest
        assert found == by_the_csv_module(text, sep), text

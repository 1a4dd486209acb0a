"""A result's written forms and files, and whether two results are the same."""

import pandas as pd

from ctxnorm.report import outline, text


def as_markdown(result):
    return text.as_markdown(result._outline(outline.MARKDOWN))


def as_latex(result):
    return text.as_latex(result._outline(outline.LATEX))


def contents(folder):
    return {
        str(path.relative_to(folder)): path.is_file() and path.read_bytes()
        for path in folder.rglob("*")
    }


def assert_same(found, expected):
    """Two results have the same run and the very same tables."""
    assert type(found) is type(expected)
    assert found.run == expected.run
    for name, table in vars(expected).items():
        if isinstance(table, pd.DataFrame):
            pd.testing.assert_frame_equal(getattr(found, name), table, check_exact=True)

import datetime

import numpy as np
import pandas as pd
import pytest

from ctxnorm.core.labels import plain_text
from ctxnorm.core.matching import Template, corrected_features, find_columns

DAY = datetime.date(2021, 4, 30)


def known_rows(first, second, role):
    """For each label of the second table, whether it equals one of the first."""
    first, second = pd.DataFrame({"c": first}), pd.DataFrame({"C": second})
    template = Template.of(first, "training", {"c": role}, binned=[])
    rows = template.select(second, "it")
    template, as_text = template.beside(rows, "it")
    known = plain_text(first["c"]) if as_text else first["c"]
    return template.conform(rows)["c"].isin(known).tolist()


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ([1, 2], [2.0, 2.5], [True, False]),
        ([1, 2], ["2.0", "2,0", "02", "2b"], [True, True, False, False]),
        (["2.0", "2b"], [2, 3], [True, False]),
        (["1.10", "x"], ["1.1", "1.10"], [False, True]),
        (np.float32([0.1, 0.2]), ["0.1", "x"], [True, False]),
        ([1, "b"], ["1", "b", "B"], [True, True, False]),
        (["\xe9"], ["e\u0301", "e"], [True, False]),
        (pd.to_datetime([DAY]), ["2021-04-30", "2021-04-30 08:00"], [True, False]),
        (["2021-04-30"], pd.to_datetime([DAY]), [True]),
        ([DAY], ["2021/4/30", "2021-04-30T00:00:00", "2021-05-01"], [True, True, False]),
        (["03/04/2021"], ["03/04/2021", "04/03/2021"], [True, False]),
        ([True, False], [1, 2], [True, False]),
        ([True, False], ["TRUE", "x"], [True, False]),
        ([1.5, 2.5], ["1,5", "1,50", "x"], [True, False, False]),
        ([DAY], pd.to_datetime([DAY]), [True]),
        (pd.Categorical(["a", "b"]), pd.Categorical(["b", "c"]), [True, False]),
    ],
)
def test_labels_match_by_meaning_whatever_their_types(first, second, expected):
    assert known_rows(first, second, "context") == expected


def test_a_features_numbered_categories_match_though_a_gap_made_floats_of_them():
    assert known_rows(pd.Categorical([1, 2]), [2, None, 3], "feature") == [True, False, False]


def test_no_column_serves_twice_and_none_is_guessed():
    assert find_columns(["ab", "AB"], ["Ab"]) == {"ab": "Ab"}
    assert find_columns(["t", "T"], ["T", "t"]) == {"t": "t", "T": "T"}
    with pytest.raises(ValueError, match="'ab' could be any of 'Ab', 'AB'"):
        find_columns(["ab"], ["Ab", "AB"])


def test_a_column_of_names_matches_rows_in_any_letter_case():
    frame = pd.DataFrame({"f0": np.arange(8.0), "id": list("stuvwxyz")})
    after = frame.rename(columns=str.upper)[::-1].reset_index(drop=True)
    for table in (after, after.set_index("ID")):
        found = corrected_features("after", table, frame, ["f0"], [])
        assert found[:, 0].tolist() == frame["f0"].tolist()

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from ctxnorm import ContextualNormalizer
from ctxnorm.core.contexts import ContextEncoder, equal_count_edges

GROUPS = np.array([0, 0, 0, 1, 1, 1])
TYPES = {
    "int": GROUPS,
    "float": GROUPS / 10,
    "bool": GROUPS == 1,
    "string": GROUPS.astype(str),
    "nullable int": pd.array(GROUPS, dtype="Int64"),
    "nullable bool": pd.array(GROUPS == 1, dtype="boolean"),
    "category": pd.Categorical(GROUPS, categories=[7, 1, 0]),
    "interval": pd.cut(GROUPS, 2),
    "date": pd.to_datetime(GROUPS, unit="D"),
    "mixed": [1, 1, 1, "b", "b", "b"],
}


def table(site):
    return pd.DataFrame({"site": site, "x": [1, 2, 3, 10, 20, 30]})


@pytest.mark.parametrize("context", [["site"], ["site", "lab"]])
@pytest.mark.parametrize("kind", TYPES)
def test_the_type_of_the_context_does_not_matter(kind, context):
    X = table(TYPES[kind]).assign(lab=1)
    model = ContextualNormalizer(context).fit(X)
    assert_allclose(model.transform(X)["x"], [-1, 0, 1, -1, 0, 1])
    assert_allclose(model.transform(X[:1])["x"], [-1])


@pytest.mark.parametrize("later", [GROUPS * 1.0, TYPES["nullable int"], TYPES["category"]])
def test_equal_numbers_are_the_same_context(later):
    model = ContextualNormalizer("site").fit(table(GROUPS))
    assert_allclose(model.transform(table(later))["x"], [-1, 0, 1, -1, 0, 1])


@pytest.mark.parametrize("context", [["site"], ["lab", "site"]])
@pytest.mark.parametrize("unseen", ["error", "estimate", "global"])
@pytest.mark.parametrize(
    ("first", "later"),
    [
        (GROUPS, TYPES["string"]),
        (TYPES["string"], GROUPS),
        (GROUPS, [0, 0, 0, "1", "1", "1"]),
        (TYPES["float"], TYPES["float"].astype(np.float32)),
        (TYPES["float"].astype(np.float32), TYPES["float"]),
    ],
)
def test_a_changed_type_is_never_a_new_context(first, later, unseen, context):
    model = ContextualNormalizer(context, unseen=unseen).fit(table(first).assign(lab=1))
    with pytest.raises(ValueError, match="'site' changed its type"):
        model.transform(table(later).assign(lab=1))


@pytest.mark.parametrize("bins", [None, 2])
def test_a_missing_context_names_its_row(bins):
    X = table([0, 0, None, 1, 1, 1]).set_axis(list("pqrstu"))
    with pytest.raises(ValueError, match=r"'site' is missing \(NaN\) in row 'r'"):
        ContextualNormalizer("site", bins=bins).fit(X)


def test_a_continuous_context_suggests_bins():
    with pytest.raises(ValueError, match=r"'site' looks continuous.*bins"):
        ContextualNormalizer("site").fit(table([0.1, 0.2, 0.3, 0.4, 0.5, 0.5]))


def test_intervals_come_from_training_and_an_edge_goes_to_the_lower():
    train = pd.DataFrame({"age": range(1, 8)})
    encoder = ContextEncoder(train, [0], 3)
    assert encoder.learn(train).tolist() == [0, 0, 0, 1, 1, 2, 2]
    assert encoder.labels().tolist() == ["(-inf, 3]", "(3, 5]", "(5, inf]"]
    codes, new = encoder.encode(pd.DataFrame({"age": [-99, 3, 3.01, 5, 99]}))
    assert (codes.tolist(), len(new)) == ([0, 0, 1, 1, 2], 0)


def test_intervals_agree_with_pandas():
    frame = pd.DataFrame({"age": np.random.default_rng(0).normal(size=103)})
    expected = pd.qcut(frame["age"], 5, labels=False)
    assert_array_equal(ContextEncoder(frame, [0], 5).learn(frame), expected)


@settings(derandomize=True, deadline=None, database=None, max_examples=50)
@given(st.lists(st.integers(0, 9), min_size=1, max_size=40), st.integers(1, 8))
def test_no_interval_is_empty(values, count):
    edges = equal_count_edges(np.array(values, dtype=float), count)
    assert len(edges) < count
    assert pd.cut(values, [-np.inf, *edges, np.inf]).value_counts().min() > 0


@pytest.mark.parametrize("bins", [2, {"age": 2}, {1: 2}, [None, 2]])
def test_bins_cut_one_of_several_columns(bins):
    frame = pd.DataFrame({"sex": list("fmfm"), "age": [20, 30, 40, 50]})
    assert ContextEncoder(frame, [0, 1], bins).learn(frame).tolist() == [0, 2, 1, 3]


def test_bins_may_be_an_array():
    frame = pd.DataFrame({"age": [20, 30, 40, 50]})
    assert ContextEncoder(frame, [0], np.array([2])).learn(frame).tolist() == [0, 0, 1, 1]


@settings(derandomize=True, deadline=None, database=None, max_examples=25)
@given(st.lists(st.tuples(st.integers(0, 3), st.sampled_from("abc"), st.booleans()), min_size=1))
def test_combinations_agree_with_pandas(rows):
    frame = pd.DataFrame(rows, columns=list("pqr"))
    encoder = ContextEncoder(frame, [0, 1, 2])
    codes = encoder.learn(frame)
    assert_array_equal(codes, frame.groupby(list("pqr")).ngroup())
    assert encoder.labels()[codes].tolist() == rows
    assert_array_equal(encoder.encode(frame[-1:]).codes, codes[-1:])


@pytest.mark.parametrize(
    ("site", "bins", "message"),
    [
        (GROUPS, 0, "at least 1; got 0"),
        (GROUPS, 2.5, "got 2.5"),
        (GROUPS, {"x": 2}, "'x', which is not a context"),
        (GROUPS, [2, 2], "one entry for each"),
        (list("aaabbb"), 2, "must hold numbers"),
        (pd.Categorical(list("aaabbb")), 2, "must hold numbers"),
        (TYPES["interval"], 2, "must hold numbers"),
    ],
)
def test_bad_bins_are_explained(site, bins, message):
    with pytest.raises(ValueError, match=message):
        ContextualNormalizer("site", bins=bins).fit(table(site))


DAYS = pd.to_datetime(["2021-04-30", "2021-05-13", "2021-06-14"])
DATE_FORMS = {
    "stamps": DAYS,
    "dates": DAYS.date,
    "text": DAYS.strftime("%Y-%m-%d"),
    "other text": DAYS.strftime("%Y/%m/%d 00:00"),
    "zoned": DAYS.tz_localize("UTC"),
}


@pytest.mark.parametrize("first", DATE_FORMS)
@pytest.mark.parametrize("later", DATE_FORMS)
def test_a_date_is_one_context_in_any_form(first, later):
    train, new = (pd.DataFrame({"day": DATE_FORMS[form], "lab": 1}) for form in (first, later))
    encoder = ContextEncoder(train, [0, 1])
    encoder.learn(train[:2])
    assert encoder.learn(new[::-1]).tolist() == [2, 1, 0]
    assert encoder.encode(train).codes.tolist() == [0, 1, 2]

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

from ctxnorm import ContextualExpander


def table(values):
    return pd.DataFrame({"c": values})


def expanded(train, later=None, **options):
    model = ContextualExpander("c", **options).fit(table(train))
    return model.transform(table(train if later is None else later))


@pytest.mark.parametrize(
    "values",
    [list("mfm"), [2, 1, 2], [True, False, True], pd.Categorical(list("mfm"), list("fmx"))],
)
def test_two_values_give_one_indicator(values):
    assert expanded(values).to_dict("list") == {"c": [1, 0, 1]}


@pytest.mark.parametrize("values", [list("bcabca"), [3, 7, 1, 3, 7, 1]])
def test_more_values_agree_with_pandas(values):
    assert_frame_equal(expanded(values), pd.get_dummies(table(values), columns=["c"], dtype=float))


def test_a_new_category_is_equally_far_from_all():
    assert_array_equal(expanded(list("fm"), list("xm")), [[0.5], [1]])
    assert_array_equal(expanded(list("abc"), list("xb")), [[0, 0, 0], [0, 1, 0]])


def test_a_refused_category_offers_only_valid_choices():
    with pytest.raises(ValueError, match=r"'c' holds 'x'.*'global'") as caught:
        expanded(list("fm"), ["x"], unseen="error")
    assert "estimate" not in str(caught.value)


@pytest.mark.parametrize("values", [[0.5, 1.5, 2.5] * 2, [20, 30, 40], [*range(30), *range(29)]])
def test_a_measurement_stays_itself(values):
    assert_array_equal(expanded(values)["c"], values)


def test_scaling_uses_the_training_rows_and_keeps_gaps():
    assert_allclose(expanded([20, 30, 40], [50, None], scale=True)["c"], [2, np.nan])


@pytest.mark.parametrize("continuous", [True, np.True_, "c", [0]])
def test_numbers_can_be_declared_continuous(continuous):
    assert expanded([1, 2, 5] * 2, [4], continuous=continuous).to_dict("list") == {"c": [4]}


def test_numbers_can_be_declared_categories():
    assert_array_equal(expanded([20, 30, 40], continuous=False), np.eye(3))


def test_columns_expand_in_place_and_can_be_kept():
    X = pd.DataFrame({"sex": list("fmf"), "note": list("xyz"), "site": list("abc")})
    found = ContextualExpander(["site", "sex"], keep_context=True).fit_transform(X)
    assert " ".join(found) == "sex sex_expanded note site site_a site_b site_c"
    assert_frame_equal(found[X.columns], X)


def test_a_name_clash_is_refused():
    with pytest.raises(ValueError, match="second column named 'c_a'"):
        ContextualExpander("c").fit(table(list("abc")).assign(c_a=1))


@pytest.mark.parametrize(
    ("train", "later", "options", "message"),
    [
        (["a", None], None, {}, "missing"),
        ([0, 1], ["0", "1"], {}, "changed its type"),
        (list("ab"), None, {"continuous": True}, "must hold numbers"),
        (list("ab"), None, {"unseen": "estimate"}, "got 'estimate'"),
    ],
)
def test_bad_input_is_explained(train, later, options, message):
    with pytest.raises(ValueError, match=message):
        expanded(train, later, **options)


def test_a_joint_expansion_has_a_column_for_each_combination():
    train = pd.DataFrame({"site": list("aabb"), "x": 5, "age": [1, 9, 8, 7]})
    model = ContextualExpander(["site", "age"], joint=True, bins=2).fit(train)
    found = model.transform(pd.DataFrame({"site": list("bc"), "x": 5, "age": 20}))
    assert found.to_numpy().tolist() == [[5, 0, 0, 0, 1], [5, 0, 0, 0, 0]]
    assert found.columns.tolist() == model.get_feature_names_out().tolist()
    with pytest.raises(ValueError, match="bins needs joint=True"):
        model.set_params(joint=False).fit(train)

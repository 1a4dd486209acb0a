"""Learning chunk by chunk, against `fit` on all rows."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

from ctxnorm import ContextualNormalizer, ContextWarning


def table(contexts, values):
    return pd.DataFrame({"c": list(contexts), "x": values})


@pytest.mark.filterwarnings("ignore:.*only one value")
@settings(deadline=None, derandomize=True, max_examples=50)
@given(
    seed=st.integers(0, 2**32),
    cuts=st.sets(st.integers(1, 59), max_size=5),
    unit=st.sampled_from([1, 1e-200, 1e200]),
    options=st.sampled_from([{}, {"method": "center"}, {"shrinkage": 4}, {"shrinkage": "auto"}]),
    context=st.sampled_from(["c", ["d", "c"]]),
    start=st.sampled_from(["fit", "partial_fit"]),
)
def test_chunks_give_what_all_rows_give(seed, cuts, unit, options, context, start):
    random = np.random.default_rng(seed)
    noise, is_early = random.normal(size=60), np.arange(60) < 30
    features = {
        "offset": 1e6 + noise,
        "flat": 0.1 + 0 * noise,
        "zeros first": np.where(is_early, 0, noise),
        "gaps first": np.where(is_early, np.nan, noise),
    }
    frame = (pd.DataFrame(features) * unit).assign(
        c=random.geometric(0.4, 60).astype(str), d=noise > 1
    )
    model, whole = (ContextualNormalizer(context, passthrough="d", **options) for _ in range(2))
    first, *others = (frame.iloc[rows] for rows in np.split(np.arange(60), sorted(cuts)))
    getattr(model, start)(first)
    for chunk in others:
        model.partial_fit(chunk)
    assert model.contexts_.equals(whole.fit(frame).contexts_)
    assert_allclose(model.location_, whole.location_, rtol=1e-12, atol=1e-12 * unit)
    assert_allclose(model.scale_, whole.scale_, rtol=1e-7)


def test_only_contexts_that_stay_single_draw_a_warning_and_only_once():
    frame, model = table("abaa", [1000, 5000, 2000, 3000]), ContextualNormalizer("c")
    for row in range(4):
        model.partial_fit(frame[row : row + 1])
    with pytest.warns(ContextWarning, match="feature in 'b', which"):
        model.transform(frame)
    assert_allclose(model.transform(frame)["x"], [-1, 2.25, 0, 1])


def test_a_context_is_continuous_only_if_it_stays_so():
    frame, model = table(np.arange(9) / 2, range(9)), ContextualNormalizer("c")
    with pytest.raises(ValueError, match="looks continuous: 9 rows make 9 contexts"):
        model.partial_fit(frame).transform(frame)
    model.partial_fit(frame.assign(x=frame["x"] + 2))
    assert_allclose(model.transform(frame)["x"], -(0.5**0.5))


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (table("zz", [1, np.inf]), "infinity"),
        (table([1, 1], [1, 2]), "changed its type"),
        (table("zz", [1, 2]).rename(columns={"x": "w"}), "feature names"),
    ],
)
def test_a_bad_chunk_changes_nothing(bad, message):
    model = ContextualNormalizer("c").partial_fit(table("aa", [1, 2]))
    with pytest.raises(ValueError, match=message):
        model.partial_fit(bad)
    model.partial_fit(table("a", [3]))
    assert (model.location_.tolist(), model.scale_.tolist()) == ([[2]], [[1]])


def test_fit_starts_afresh_and_adapted_contexts_are_forgotten():
    model = ContextualNormalizer("c").partial_fit(table("qq", [7, 9])).fit(table("bb", [1, 2]))
    model.adapt(table("zz", [1, 5])).partial_fit(table("aab", [0, 10, 3]))
    assert (model.contexts_.tolist(), model.location_.tolist()) == (["a", "b"], [[5], [2]])


@pytest.mark.parametrize(
    "options",
    [
        *({"method": method} for method in ("minmax", "robust", "quantile", "mixture")),
        {"bins": 2},
        {"regressor": "linear"},
        {"baseline": "healthy"},
    ],
)
def test_settings_that_cannot_merge_have_no_such_method(options):
    with pytest.raises(AttributeError) as caught:
        ContextualNormalizer("c", **options).partial_fit(table("aa", [1, 2]))
    assert "Call fit on all rows" in str(caught.value.__cause__)


@pytest.mark.parametrize("options", [{"method": "robust"}, {"bins": 2}])
def test_a_fit_that_cannot_merge_is_not_continued(options):
    frame = table([0, 0, 1, 1], [1, 2, 3, 5])
    model = ContextualNormalizer("c", **options).fit(frame).set_params(method="zscore", bins=None)
    with pytest.raises(ValueError, match="call fit again"):
        model.partial_fit(frame)


def test_adapting_in_chunks_gives_what_adapting_at_once_gives():
    train, rest = table("aaa", [1, 2, 3]), table("azyazyzy", [9, 1, 10, 9, 3, 20, 8, 60])
    at_once, chunked = (ContextualNormalizer("c", shrinkage=1).fit(train) for _ in range(2))
    chunked.adapt_in_chunks([rest[:1], rest[1:2], rest[2:5], rest[5:]])
    assert_frame_equal(chunked.transform(rest), at_once.adapt(rest).transform(rest))

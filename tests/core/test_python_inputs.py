"""What a program may hand over besides pandas, and the settings that it may have made."""

import gc
import threading
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from joblib import parallel_config
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn import config_context, get_config
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import BaggingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.pipeline import make_pipeline
from statsmodels.stats.multitest import multipletests
from threadpoolctl import threadpool_info, threadpool_limits

import ctxnorm as cn
from ctxnorm.core.workers import one_thread
from ctxnorm.statistics.paired_tests import holm
from tests.strategies.test_common import CASES, output, sample

LIBRARIES = pytest.mark.parametrize("table", [pl.DataFrame, pa.table], ids=["polars", "arrow"])
ESTIMATORS = pytest.mark.parametrize("name", CASES)
LONG = [2**60 + 1] * 3 + [2**60 + 2] * 3
VALUES = [1.0, 2, 3, 10, 20, 30]
SCORES = [-1, 0, 1] * 2
ONE, TWO = "\xe9", "e\u0301"


def study(n=60):
    random, y, site = np.random.default_rng(0), np.arange(n) % 2, np.arange(n) % 3
    x = 3 * y + site + random.normal(size=n)
    return pd.DataFrame({"site": np.array(list("abc"))[site], "x": x, "y": y})


def ablated(frame, **keywords):
    quick = {"strategy": "normalize", "classifier": "nn", "folds": 2}
    return cn.ablate(frame, target="y", context="site", **quick | keywords)


@ESTIMATORS
def test_other_containers_and_the_polars_setting_change_no_number(name):
    estimator = clone(CASES[name].estimator)
    X, y = sample(estimator)
    expected = output(estimator.fit(X, y), X)
    masked = np.ma.array(X.fillna(-999).to_numpy(), mask=X.isna().to_numpy())
    for given in (pa.Table.from_pandas(X), masked):
        assert_allclose(output(estimator.fit(given, y), given), expected)
    with config_context(transform_output="polars"):
        given = pl.from_pandas(X)
        assert_allclose(output(estimator.fit(given, pl.Series(y)), given), expected)


@LIBRARIES
def test_long_numbers_stay_two_contexts_along_a_pipeline(table):
    X = table({"site": LONG, "x": VALUES})
    model = cn.ContextualNormalizer("site")
    result = model.fit_transform(X)
    assert (type(result), result.dtype) == (np.ndarray, np.float64)
    assert result.ravel().tolist() == SCORES
    assert model.contexts_.tolist() == LONG[2:4]
    steps = make_pipeline(cn.NearestNeighborImputer("site"), cn.ContextualNormalizer(0))
    assert steps.fit_transform(X).ravel().tolist() == SCORES


@LIBRARIES
@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_set_output_keeps_each_columns_type(table, library):
    X = table({"site": list("aaabbb"), "x": VALUES})
    normalizer = cn.ContextualNormalizer("site", keep_context=True).set_output(transform=library)
    expander = cn.ContextualExpander("site", keep_context=True).set_output(transform=library)
    for model, expected in ((normalizer, SCORES), (expander, VALUES)):
        result = model.fit_transform(X)
        assert type(result).__module__.startswith(library)
        assert list(result["site"]) == list("aaabbb")
        assert_array_equal(result["x"].to_numpy(), np.array(expected, float), strict=True)
    assert isinstance(normalizer.inverse_transform(X), np.ndarray)


@LIBRARIES
@pytest.mark.parametrize("model", [cn.ContextualNormalizer(), cn.NearestNeighborClassifier()])
def test_dates_are_refused_as_for_pandas(table, model):
    X = table({"day": [date(2020, 1, day) for day in range(1, 7)], "x": VALUES})
    with pytest.raises(ValueError, match=r"Column 'day' (holds dates|is not numeric)"):
        clone(model).fit(X, [0, 1] * 3)


@LIBRARIES
def test_ablate_diagnose_and_baselines_take_other_tables(table):
    frame = study()
    given = table(frame.to_dict("list"))
    result = ablated(given, baseline=given)
    assert_frame_equal(result.table, ablated(frame, baseline=frame).table)
    assert result.pipeline("normalize").fit(given, frame["y"]).score(given, frame["y"]) == 1
    assert_frame_equal(cn.diagnose(given, target="y"), cn.diagnose(frame, target="y"))
    rows = table({"site": list("aaabbb"), "x": VALUES})
    model = cn.ContextualNormalizer("site", baseline=rows)
    assert model.fit_transform(rows).ravel().tolist() == SCORES


@LIBRARIES
def test_a_gap_does_not_merge_long_contexts(table):
    columns = study().to_dict("list") | {"site": [None, *(LONG * 10)[1:]]}
    with pytest.warns(cn.ContextWarning, match="Left out 1 of 60"):
        assert ablated(table(columns)).run["data"]["n_contexts"] == 2


def test_a_masked_cell_is_refused_where_a_gap_is():
    X = np.ma.masked_equal([[1], [2], [-9], [4]], -9)
    with pytest.raises(ValueError, match="NaN in row 2"):
        cn.NearestNeighborClassifier().fit(X, [0, 0, 1, 1])
    with pytest.raises(ValueError, match="y holds nan in row 2"):
        cn.NearestNeighborClassifier().fit(X.data, X.ravel())


@pytest.mark.parametrize(
    ("labels", "classes"),
    [([0, 1, 0.0, 1.0], [0, 1]), (["a", ONE, "a", TWO], ["a", ONE]), (["a", TWO] * 2, ["a", TWO])],
)
def test_look_alike_labels_are_one_class(labels, classes):
    y = pd.Series(labels * 15, dtype=object)
    frame = study().assign(y=y)
    assert ablated(frame).run["data"]["classes"] == classes
    assert_frame_equal(cn.diagnose(frame, target="y"), cn.diagnose(study(), target="y"))
    assert cn.NearestNeighborClassifier().fit(frame[["x"]], y).classes_.tolist() == classes
    found, expected = (cn.ContextualWeighter().fit(frame[["x"]], each) for each in (y, [0, 1] * 30))
    assert_allclose(found.weights_, expected.weights_)


def test_look_alike_contexts_and_categories_are_one():
    X = pd.DataFrame({"site": [ONE, TWO, ONE, "b", "b", "b"], "x": VALUES})
    model = cn.ContextualNormalizer("site")
    assert model.fit_transform(X)["x"].tolist() == SCORES
    assert model.fit(X.replace(ONE, TWO)).transform(X[:1])["x"].tolist() == [-1]
    frame = study().assign(kind=pd.Series([ONE, TWO, 1, 1.0, "z"] * 12, dtype=object))
    encoder = ablated(frame).pipeline("none")[0].fit(frame)
    assert encoder.categories_ == {"kind": ["1", "z", ONE]}


@pytest.mark.filterwarnings("ignore:No training row has a value of 'note'")
@pytest.mark.filterwarnings("ignore:Context .* has no training value of 'note'")
@pytest.mark.parametrize("rest", [None, 1])
def test_a_column_is_text_in_every_fold_if_it_is_in_the_table(rest):
    frame = study().assign(note=pd.Series(["odd"] + [rest] * 59, dtype=object))
    assert ablated(frame).run["data"]["features"] == ["x", "note"]


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_ablate_works_under_the_hosts_output_setting(library):
    frame, keywords = study(), {"strategy": ["normalize", "expand"]}
    expected = ablated(frame, **keywords).table
    with config_context(transform_output=library):
        result = ablated(frame, **keywords)
        for variant in ("normalize+expand", "control:shuffled"):
            result.pipeline(variant).fit(frame, frame["y"]).predict(frame)
        assert get_config()["transform_output"] == library
    assert_frame_equal(result.table, expected)


def blas_threads():
    return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]


@pytest.mark.parametrize("backend", ["threading", "multiprocessing"])
def test_ablate_works_under_the_hosts_backend(backend):
    expected = ablated(study()).table
    with threadpool_limits(2, "blas"), parallel_config(backend=backend):
        before = blas_threads()
        assert_frame_equal(ablated(study(), jobs=2).table, expected)
        assert blas_threads() == before


def test_fits_that_overlap_in_threads_give_blas_its_threads_back():
    has_begun, may_end = threading.Event(), threading.Event()

    def later_fit():
        with one_thread():
            has_begun.set()
            may_end.wait(10)

    with threadpool_limits(2, "blas"):
        before, other = blas_threads(), threading.Thread(target=later_fit)
        with one_thread():
            assert set(blas_threads()) <= {1}
            other.start()
            has_begun.wait(10)
        may_end.set()
        other.join()
        assert blas_threads() == before


def test_holm_equals_statsmodels_and_leaves_frozen_objects_frozen():
    p_values = np.array([0.04, 0.001, 0.5, 0.04, 0.9, 0.012])
    gc.freeze()
    try:
        assert_array_equal(holm(p_values), multipletests(p_values, method="holm")[1])
        assert gc.get_freeze_count()
    finally:
        gc.unfreeze()


@ESTIMATORS
def test_a_failed_fit_leaves_the_estimator_unfitted(name):
    estimator = clone(CASES[name].estimator)
    X, y = sample(estimator)
    bad = X.assign(site=np.nan, a=np.inf)
    for method in ("fit", "fit_transform", "partial_fit"):
        if hasattr(estimator, method):
            if method == "fit_transform":
                estimator.fit(X, y)
            with pytest.raises(ValueError, match=r"NaN|inf"):
                getattr(estimator, method)(bad, y)
            with pytest.raises(NotFittedError):
                output(estimator, X)


@pytest.mark.parametrize("wrapper", [cn.ContextualSelector, cn.ContextualAdjuster])
def test_a_weight_counts_as_that_many_rows(wrapper):
    X, y = study()[["site", "x"]], study()["y"]
    weights = np.random.default_rng(0).integers(4, size=60)
    rows = X.index.repeat(weights)
    model = wrapper(LogisticRegression(tol=1e-9), context="site")
    expected = model.fit(X.loc[rows], y[rows]).predict_proba(X)
    assert_allclose(model.fit(X, y, sample_weight=weights).predict_proba(X), expected, atol=1e-6)
    with config_context(enable_metadata_routing=True):
        model.estimator.set_fit_request(sample_weight=True)
        routed = make_pipeline(model)
        assert_allclose(
            routed.fit(X, y, sample_weight=weights).predict_proba(X), expected, atol=1e-6
        )
    with pytest.raises(ValueError, match="each of the 60 rows"):
        model.fit(X, y, sample_weight=weights[1:])


def test_a_context_without_weight_gets_what_all_rows_say():
    X, y = study()[["site", "x"]], study()["y"]
    weights = (X["site"] != "c") * (1 + 2 * y)
    adjuster = cn.ContextualAdjuster(DummyClassifier(), context="site", shrinkage="auto")
    assert_allclose(adjuster.fit(X, y, sample_weight=weights).predict_proba(X[2:3]), [[0.25, 0.75]])
    assert adjuster.set_params(estimator=RidgeClassifier()).fit(X, y, sample_weight=weights)
    with pytest.warns(cn.ContextWarning, match="in 'c', which gets the pooled one"):
        cn.ContextualSelector(DummyClassifier(), context="site").fit(X, y, sample_weight=weights)


def test_bagging_hands_no_weights_to_a_classifier_that_takes_none():
    frame = study()
    BaggingClassifier(cn.ContextualSelector(), n_estimators=2).fit(frame[["x"]], frame["y"])

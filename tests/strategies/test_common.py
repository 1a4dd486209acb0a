"""What every estimator promises. A new estimator gets a line in CASES."""

import pickle
from copy import deepcopy
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks, get_tags

import ctxnorm
from ctxnorm import (
    AutoContextClassifier,
    BlendClassifier,
    CascadeCorrelationClassifier,
    ContextualAdjuster,
    ContextualAligner,
    ContextualExpander,
    ContextualGate,
    ContextualHarmonizer,
    ContextualNormalizer,
    ContextualSelector,
    ContextualWeighter,
    Discriminant,
    LinearRegressionClassifier,
    NearestNeighborClassifier,
    NearestNeighborImputer,
    SkadaStrategy,
)
from ctxnorm.datasets import load_vowel


class Case(NamedTuple):
    """An estimator for the table of `sample`, with its context given by position."""

    estimator: Any
    # Arguments for scikit-learn's checks, whose tables have no column of categories.
    for_checks: dict | None = None
    expected_failures: dict | None = None


NAN_CONTEXT = {"check_estimators_pickle": "It puts NaN in the context column, which is an error."}

CASES = {
    "normalizer": Case(ContextualNormalizer(0), {"context": None}),
    "normalizer-bins": Case(ContextualNormalizer(0, bins=2), None, NAN_CONTEXT),
    **{
        f"normalizer-{method}": Case(ContextualNormalizer(0, method=method), {"context": None})
        for method in ("center", "minmax", "robust", "quantile", "mixture")
    },
    "normalizer-shrunk": Case(ContextualNormalizer(0, bins=3, shrinkage="auto"), None, NAN_CONTEXT),
    "normalizer-linear": Case(ContextualNormalizer(0, regressor="linear"), None, NAN_CONTEXT),
    "normalizer-nn": Case(ContextualNormalizer(0, regressor="nn"), None, NAN_CONTEXT),
    "normalizer-baseline": Case(ContextualNormalizer(0, baseline=1), {"context": None}),
    "harmonizer": Case(ContextualHarmonizer(0), {"context": None}),
    "harmonizer-bins": Case(ContextualHarmonizer(0, bins=2), None, NAN_CONTEXT),
    "aligner": Case(ContextualAligner(0), {"context": None}),
    "skada": Case(SkadaStrategy(0), {"context": None}),
    "weighter-by-context": Case(ContextualWeighter(0, bins=2, by_context=True), None, NAN_CONTEXT),
    "weighter": Case(ContextualWeighter(0), {"context": None}),
    "weighter-bins": Case(ContextualWeighter(0, bins=2), None, NAN_CONTEXT),
    "expander": Case(ContextualExpander(0)),
    "selector": Case(ContextualSelector(context=0), {"context": None}),
    "adjuster": Case(ContextualAdjuster(context=0), {"context": None}),
    "gate": Case(
        ContextualGate(Discriminant(), Discriminant(own_share=0.5), context=0, weights={"bias": 1}),
        {"context": None},
    ),
    "auto": Case(AutoContextClassifier(0, budget="quick"), {"context": None}),
    "blend": Case(BlendClassifier([("plain", Discriminant()), ("own", Discriminant(0.5))])),
    "imputer": Case(NearestNeighborImputer()),
    "neighbors": Case(NearestNeighborClassifier()),
    "discriminant": Case(Discriminant(own_share=0.5)),
    "linear": Case(LinearRegressionClassifier()),
    "cascade": Case(CascadeCorrelationClassifier(2, random_state=0)),
}
TRANSFORMERS = [name for name, case in CASES.items() if hasattr(case.estimator, "transform")]


@pytest.fixture(params=CASES)
def name(request):
    return request.param


@pytest.fixture
def estimator(name):
    return clone(CASES[name].estimator)


@pytest.fixture
def fitted(name):
    """A copy of the estimator, fitted on `sample`."""
    return deepcopy(fitted_once(name))


@cache
def fitted_once(name):
    estimator = clone(CASES[name].estimator)
    return estimator.fit(*sample(estimator))


@pytest.fixture(params=TRANSFORMERS)
def transformer(request):
    return clone(CASES[request.param].estimator)


def sample(estimator, seed=0):
    random = np.random.default_rng(seed)
    site, y = np.arange(60) % 3, np.arange(60) % 2
    values = random.normal(size=(60, 3)) + site[:, None] + y[:, None]
    if get_tags(estimator).input_tags.allow_nan:
        values[[5, 16, 27], [0, 1, 2]] = np.nan
    return pd.DataFrame(values, columns=list("abc")).assign(site=site)[["site", *"abc"]], y


def output(fitted, X):
    if not is_classifier(fitted):
        return np.asarray(fitted.transform(X))
    scores = getattr(fitted, "decision_function", None) or fitted.predict_proba
    return np.column_stack([fitted.predict(X), scores(X)])


def as_classifier(estimator):
    if is_classifier(estimator):
        return make_pipeline(estimator)
    return make_pipeline(clone(estimator), NearestNeighborImputer(), NearestNeighborClassifier())


def test_every_public_estimator_is_listed():
    public = [getattr(ctxnorm, name) for name in ctxnorm.__all__]
    classes = {
        kind for kind in public if isinstance(kind, type) and issubclass(kind, BaseEstimator)
    }
    listed = {type(case.estimator) for case in CASES.values()}
    assert classes - listed == {ctxnorm.ContextualTransformer}


def test_scikit_learn_checks(name):
    case = CASES[name]
    expected = case.expected_failures or {}
    results = estimator_checks.check_estimator(
        clone(case.estimator).set_params(**case.for_checks or {}),
        expected_failed_checks=expected,
        on_skip=None,
    )
    assert {row["check_name"] for row in results if row["status"] == "xfail"} == set(expected)


@pytest.mark.filterwarnings("ignore:X .* feature names")
@pytest.mark.parametrize("name", ["normalizer", "harmonizer-bins", "expander", "imputer"])
def test_scikit_learns_check_of_pandas_output(name):
    estimator = clone(CASES[name].estimator).set_params(**CASES[name].for_checks or {})
    estimator_checks.check_set_output_transform_pandas(name, estimator)


def test_pickle_and_clone_give_the_same_output(name):
    # The original, since a copy goes the way of a pickle.
    original = fitted_once(name)
    X, y = sample(original)
    expected = output(original, X)
    assert_array_equal(output(pickle.loads(pickle.dumps(original)), X), expected)
    with pytest.raises(NotFittedError):
        output(clone(original), X)
    assert_array_equal(output(clone(original).fit(X, y), X), expected)


def test_a_second_fit_forgets_the_first(estimator, fitted):
    X, y = sample(estimator)
    estimator.fit(X[["site", "b"]] + 7, y).fit(X, y)
    assert_array_equal(output(estimator, X), output(fitted, X))


FORMS = {
    "array": lambda X: X.to_numpy(),
    "objects": lambda X: X.to_numpy(dtype=object),
    "lists": lambda X: X.to_numpy().tolist(),
    "nullable": lambda X: X.convert_dtypes(),
    "integer names": lambda X: X.set_axis(range(4), axis=1),
    "repeated index": lambda X: X.set_axis(list("zyx") * 20),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_form_of_the_table_does_not_matter(estimator, fitted, form):
    X, y = sample(estimator)
    expected = output(fitted, X)
    X = FORMS[form](X)
    found = output(estimator.fit(X, pd.Series(y, index=range(60, 0, -1))), X)
    assert_allclose(np.where(pd.isna(found), np.nan, found).astype(float), expected)


@pytest.mark.parametrize("form", [pd.DataFrame.copy, np.array])
def test_input_is_neither_changed_nor_relied_on_later(estimator, form):
    original, y = sample(estimator)
    original = original.astype(float)
    X, labels = form(original), y.copy()
    queries = form(sample(estimator, seed=1)[0])
    expected = output(estimator.fit(X, labels), queries)
    assert not np.shares_memory(output(estimator, X), X)
    assert_array_equal(X, original)
    assert_array_equal(labels, y)
    X[:], labels[:] = 0, 0
    assert_array_equal(output(estimator, queries), expected)


def test_row_order_does_not_matter(estimator, fitted):
    X, y = sample(estimator)
    queries, _ = sample(estimator, seed=1)
    order = np.random.default_rng(0).permutation(len(X))
    expected = output(fitted, queries)[order]
    found = output(estimator.fit(X.iloc[order], y[order]), queries.iloc[order])
    assert_allclose(found, expected, atol=1e-12)


@pytest.mark.filterwarnings("ignore:Context .* is unlike those of training")
def test_nothing_is_learned_from_later_rows(fitted):
    queries, _ = sample(fitted, seed=1)
    alone = np.vstack([output(fitted, queries.iloc[[row]]) for row in range(6)])
    queries.iloc[6:, 1:] *= 1e6
    for _ in range(2):
        assert_allclose(output(fitted, queries)[:6], alone, atol=1e-12)


def test_feature_names_are_checked(fitted):
    X, _ = sample(fitted)
    assert fitted.feature_names_in_.tolist() == ["site", "a", "b", "c"]
    with pytest.raises(ValueError, match="same order"):
        output(fitted, X[["site", "b", "a", "c"]])
    with pytest.raises(ValueError, match="missing"):
        output(fitted, X.drop(columns="c"))


def test_reordered_integer_names_are_refused(estimator):
    X, y = sample(estimator)
    X = X.set_axis(range(4), axis=1)
    with pytest.raises(ValueError, match="same order"):
        output(estimator.fit(X, y), X[[0, 2, 1, 3]])


DAYS = pd.date_range("2020-01-01", periods=60)
TIMES = {
    "datetime": DAYS,
    "zoned": DAYS.tz_localize("UTC"),
    "duration": DAYS - DAYS[0],
    "period": DAYS.to_period(),
    "date": DAYS.date,
    "category": pd.Categorical(DAYS),
}


@pytest.mark.parametrize("kind", TIMES)
@pytest.mark.parametrize(
    "name", ["normalizer", "weighter", "imputer", "neighbors", "linear", "cascade"]
)
def test_a_feature_of_dates_is_named(name, kind):
    estimator = clone(CASES[name].estimator)
    X, y = sample(estimator)
    dated = X.assign(b=TIMES[kind])
    message = r"Column 'b' (holds dates or times|is not numeric)"
    with pytest.raises(ValueError, match=message):
        clone(estimator).fit(dated, y)
    with pytest.raises(ValueError, match=message):
        output(estimator.fit(X, y), dated)


@pytest.mark.parametrize("model", [NearestNeighborClassifier(), LinearRegressionClassifier()])
def test_an_array_of_dates_is_not_read_as_numbers(model):
    with pytest.raises(ValueError, match="Column 0 holds dates or times"):
        model.fit(DAYS.to_numpy()[:, None], np.arange(60) % 2)


def test_a_frame_keeps_its_index_and_gets_the_output_names(transformer):
    X, y = sample(transformer)
    X.index = list("zyx") * 20
    result = transformer.fit_transform(X, y)
    assert result.index.equals(X.index)
    assert result.columns.tolist() == transformer.get_feature_names_out().tolist()
    assert_frame_equal(transformer.set_output(transform="pandas").transform(X), result)


def test_set_output_names_the_columns_of_an_array(transformer):
    X, y = sample(transformer)
    plain = transformer.fit_transform(X.to_numpy(), y)
    framed = transformer.set_output(transform="pandas").transform(X.to_numpy())
    assert isinstance(plain, np.ndarray)
    assert framed.columns[-3:].tolist() == ["x1", "x2", "x3"]
    assert_array_equal(framed, plain)
    assert transformer.get_feature_names_out(X.columns)[-3:].tolist() == list("abc")


def test_float32_stays_float32(transformer):
    X, y = sample(transformer)
    expected = clone(transformer).fit_transform(X, y)
    found = transformer.fit_transform(X.to_numpy(dtype=np.float32), y)
    assert found.dtype == np.float32
    assert_allclose(found, expected, atol=1e-5)


def test_cross_validation_and_search_agree_with_a_loop_over_folds(estimator):
    X, y = sample(estimator)
    model, folds = as_classifier(estimator), KFold(2)
    expected = np.concatenate(
        [
            clone(model).fit(X.iloc[fit], y[fit]).predict(X.iloc[rest])
            for fit, rest in folds.split(X)
        ]
    )
    assert_array_equal(cross_val_predict(model, X, y, cv=folds), expected)
    grid = {f"{model.steps[0][0]}__{key}": [value] for key, value in estimator.get_params().items()}
    search = GridSearchCV(
        model, grid, scoring="accuracy", cv=folds, error_score="raise", refit=False
    )
    search.fit(X, y)
    assert search.best_score_ == pytest.approx(np.mean(expected == y))


def test_noise_scores_at_chance(estimator):
    random = np.random.default_rng(0)
    X = np.column_stack([random.integers(3, size=600), random.normal(size=(600, 5))])
    y = random.integers(2, size=600)
    accuracy = np.mean(cross_val_predict(as_classifier(estimator), X, y, cv=2) == y)
    assert accuracy == pytest.approx(0.5, abs=0.07)


def test_a_search_finds_that_intervals_help():
    random = np.random.default_rng(0)
    site, y = np.repeat([0, 1], 100), np.arange(200) % 2
    X = pd.DataFrame({"age": 30 + 30 * site, "x": site + y + random.normal(0, 0.05, 200)})
    model = make_pipeline(ContextualNormalizer("age"), NearestNeighborClassifier())
    folds = KFold(4, shuffle=True, random_state=0)
    search = GridSearchCV(model, {"contextualnormalizer__bins": [1, 2]}, cv=folds).fit(X, y)
    assert search.best_params_ == {"contextualnormalizer__bins": 2}
    assert search.best_score_ == 1


@pytest.mark.parametrize("form", [pd.DataFrame.copy, np.array])
def test_the_papers_best_pipeline_gets_305_vowels(form):
    speaker, sex = (0, 1) if form is np.array else ("speaker", "sex")
    model = make_pipeline(
        ContextualNormalizer(speaker, passthrough=[sex], unseen="estimate", keep_context=True),
        ContextualWeighter(speaker, passthrough=[sex]),
        ContextualExpander(0 if form is np.array else sex),
        NearestNeighborClassifier(),
    )
    vowel = load_vowel()
    X, y, train = vowel.drop(columns=["split", "vowel"]), vowel["vowel"], vowel["split"] == "train"
    correct = model.fit(form(X[train]), y[train]).predict(form(X[~train])) == y[~train]
    assert (correct.sum(), len(correct)) == (305, 462)

"""A context beside X gives what the same context gives as a column."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ctxnorm as cn
from tests.released.cases import Median, later, training

TRAIN, LATER, FEATURES = training()[:72], later(), ["u", "v"]
X, Y, SITE = TRAIN[FEATURES], TRAIN["y"], TRAIN["site"]
MODELS = [
    cn.ContextualNormalizer(unseen="estimate"),
    cn.ContextualNormalizer(unseen="estimate", method="mixture"),
    cn.ContextualHarmonizer(unseen="estimate"),
    cn.ContextualAligner(unseen="estimate"),
    cn.ContextualWeighter(by_context=True),
    cn.ContextualExpander(),
    Median(unseen="estimate"),
    cn.ContextualSelector(),
    cn.ContextualAdjuster(cn.Discriminant(), method="em"),
    cn.AutoContextClassifier(budget="quick"),
]


def answers(model, X, **context):
    return (model.predict_proba if is_classifier(model) else model.transform)(X, **context)


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_it_gives_what_a_column_gives(model):
    whole = clone(model).set_params(context="site").fit(TRAIN[[*FEATURES, "site"]], Y)
    expected = answers(whole, LATER[[*FEATURES, "site"]])
    for form in (pd.DataFrame.copy, np.array):
        fitted = clone(model).fit(form(X), Y, context=form(SITE.to_frame()))
        rows, sites = form(LATER[FEATURES]), LATER["site"].set_axis(LATER.index[::-1])
        found = answers(fitted, rows, context=sites)
        assert type(found) is (np.ndarray if is_classifier(model) else type(rows))
        assert_allclose(found, expected, atol=1e-9)
    fitted.adapt(rows, context=sites.tolist())
    if isinstance(model, cn.AutoContextClassifier):
        # It trusts the rows of adapt less than those of one call.
        expected = answers(whole.adapt(LATER[[*FEATURES, "site"]]), LATER[[*FEATURES, "site"]][-1:])
    assert_allclose(answers(fitted, rows[-1:], context=sites[-1:]), expected[-1:], atol=1e-6)


def test_the_gates_classifiers_do_not_take_it_for_a_feature():
    gate = cn.ContextualGate(cn.Discriminant(), cn.Discriminant()).fit(X, Y, context=SITE)
    assert_array_equal(gate.predict(X, context=SITE), cn.Discriminant().fit(X, Y).predict(X))


def test_chunks_updates_several_columns_and_the_inverse():
    both = pd.DataFrame({"site": SITE, "odd": TRAIN.index % 2})
    model = cn.ContextualNormalizer().partial_fit(X[:30], context=both[:30])
    model.partial_fit(X[30:54], context=both[30:54]).update(X[54:], context=both[54:])
    cells = X.groupby([SITE, both["odd"]])
    scores = model.transform(X, context=both[["odd", "site"]])
    assert_allclose(scores, (X - cells.transform("mean")) / cells.transform("std"))
    pd.testing.assert_frame_equal(model.inverse_transform(scores, context=both), X)
    assert model.fit(X).contexts_.tolist() == ["all rows"]


@pytest.mark.parametrize(
    "last", [cn.NearestNeighborClassifier(), cn.ContextualAdjuster(method="em")]
)
@pytest.mark.skipif(sklearn.__version__.startswith("1.6."), reason="Pipeline.score routes less.")
def test_pipelines_and_searches_route_it(last):
    def pipeline(context=None):
        final = clone(last)
        takes_context = "context" in final.get_params()
        keep = takes_context and context is not None
        return make_pipeline(
            cn.NearestNeighborImputer(context),
            cn.ContextualNormalizer(context, unseen="estimate", keep_context=keep),
            final.set_params(context=context) if takes_context else final,
        )

    folds = GroupKFold(2)
    expected = cross_val_score(pipeline("site"), X.assign(site=SITE), Y, cv=folds, groups=SITE)
    routed = {"context": SITE.to_numpy(), "groups": SITE}
    with config_context(enable_metadata_routing=True):
        found = cross_val_score(pipeline(), X.to_numpy(), Y, cv=folds, params=routed)
        grid = {"contextualnormalizer__method": ["zscore"]}
        search = GridSearchCV(pipeline(), grid, cv=folds).fit(X, Y, **routed)
        assert search.score(X, Y, context=SITE) > 0.9
    assert_allclose(found, expected)
    assert search.best_score_ == pytest.approx(expected.mean())


def test_names_pass_through_a_pipeline_and_a_request_can_be_renamed():
    with config_context(enable_metadata_routing=True):
        step = cn.ContextualNormalizer().set_fit_request(context="site")
        model = make_pipeline(StandardScaler(), step.set_transform_request(context="site"))
        output = model.set_output(transform="pandas").fit_transform(X, site=SITE)
        assert output.columns.tolist() == model.get_feature_names_out().tolist() == FEATURES
        assert_allclose(output.groupby(SITE).mean(), 0, atol=1e-12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.fit(X, context=SITE).transform(X), "transform needs context="),
        (lambda model: model.fit(X).transform(X, context=SITE), "fitted without a context"),
        (lambda model: model.fit(X, context=SITE[:5]), "each of the 72 rows"),
        (lambda model: model.fit(X, context="site"), "each of the 72 rows"),
        (lambda model: model.fit(X, context=SITE).transform(X, context=TRAIN), "1 columns in fit"),
        (lambda model: model.set_params(context="u").fit(X, context=SITE), "give one of them"),
        (
            lambda model: cn.ContextualSelector(make_pipeline(model, cn.Discriminant())).fit(
                X, Y, context=SITE
            ),
            "does not pass a context beside X on",
        ),
    ],
)
def test_a_context_that_would_be_misread_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(cn.ContextualNormalizer())

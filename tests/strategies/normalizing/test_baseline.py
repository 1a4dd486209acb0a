import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline

from ctxnorm import ContextualNormalizer, ContextWarning, NearestNeighborClassifier


def table(sites, values):
    return pd.DataFrame({"site": list(sites), "x": values})


HEALTHY = table("aaabbb", [1.0, 2, 3, 10, 20, 30])
ILL = table("ab", [7.0, 100])
TRAIN, CLASSES = pd.concat([HEALTHY, ILL]), ["well"] * 6 + ["ill"] * 2


def fitted(baseline, X=TRAIN, y=CLASSES, **options):
    return ContextualNormalizer("site", baseline=baseline, **options).fit(X, y)


@pytest.mark.parametrize(
    "baseline",
    [
        "well",
        HEALTHY,
        HEALTHY[::-1].assign(note="spare")[["note", "x", "site"]],
        HEALTHY.to_numpy(),
    ],
    ids=["label", "frame", "reordered", "array"],
)
def test_statistics_come_from_the_baseline_alone(baseline):
    assert_allclose(fitted(baseline).transform(ILL)["x"], [5, 8])


@pytest.mark.parametrize(
    "options",
    [
        *({"method": method} for method in ("center", "minmax", "robust", "quantile")),
        {"shrinkage": "auto"},
        {"regressor": "linear"},
    ],
    ids=str,
)
def test_a_baseline_equals_training_on_those_rows(options):
    queries = table("abc", [2.5, 12, 15])
    expected = fitted(None, HEALTHY, None, unseen="global", **options).transform(queries)
    for baseline in ("well", HEALTHY):
        assert_allclose(fitted(baseline, unseen="global", **options).transform(queries), expected)


def test_a_label_refuses_to_estimate_new_contexts():
    message = "cannot find the rows of baseline='well' in a new context"
    new = table("cc", [1, 2])
    with pytest.raises(ValueError, match=message):
        fitted("well", unseen="estimate")
    with pytest.raises(ValueError, match=message):
        fitted("well").set_params(unseen="estimate").transform(new)
    with pytest.raises(ValueError, match=message):
        fitted("well").adapt(new)


def test_separate_rows_bring_their_contexts_and_adapt_adds_more():
    model = fitted(HEALTHY, ILL[:1], None).adapt(table("ccc", [0, 5, 10]))
    assert_allclose(model.transform(table("bc", [100, 20]))["x"], [8, 3])


def test_a_context_without_baseline_rows_gets_the_pool_only_if_asked():
    with pytest.raises(ValueError, match=r"no baseline row in 'b'.*--unseen global"):
        fitted(HEALTHY[:3])
    with pytest.warns(ContextWarning, match="no baseline row in 'b'"):
        assert_allclose(fitted(HEALTHY[:3], unseen="global").transform(ILL)["x"], [5, 98])


def test_a_feature_that_only_the_ill_have_is_kept():
    X = table("aaaa", [0, 0, 0, 6])
    assert_allclose(fitted(0, X, [0, 0, 0, 1]).transform(X)["x"], [0, 0, 0, 2])


@pytest.mark.parametrize("options", [{"clip": 6}, {"method": "quantile"}, {"regressor": "linear"}])
@pytest.mark.parametrize("baseline", ["well", HEALTHY.assign(dose=np.nan)], ids=["label", "rows"])
def test_a_feature_that_every_baseline_row_lacks_is_left_alone(baseline, options):
    X = TRAIN.assign(dose=[np.nan] * 6 + [40, 70])
    with pytest.warns(ContextWarning, match="no value of the feature 'dose', which is left"):
        model = fitted(baseline, X, keep_context=True, **options)
    output = model.transform(X)
    assert model.unchanged_.tolist() == ["dose"]
    assert_allclose(output["dose"], X["dose"])
    assert_allclose(output["x"], fitted("well", **options).transform(TRAIN)["x"])
    assert_allclose(model.inverse_transform(output)["dose"], X["dose"])


def test_a_baseline_survives_a_class_mix_that_differs_by_context():
    random = np.random.default_rng(0)
    site = np.repeat([0, 1], 300)
    is_ill = random.random(600) < np.where(site, 0.85, 0.15)
    X = table(site, random.normal(6 * is_ill + 20 * site, 1 + 0.2 * site))

    folds = KFold(3, shuffle=True, random_state=0)

    def accuracy(baseline):
        normalizer = ContextualNormalizer("site", baseline=baseline)
        model = make_pipeline(normalizer, NearestNeighborClassifier())
        return cross_val_score(model, X, is_ill, cv=folds).mean()

    assert accuracy(False) > 0.97 > accuracy(None)


@pytest.mark.parametrize(
    ("baseline", "message"),
    [
        ("fine", "'fine' is not a class of the training rows, which have 'well', 'ill'"),
        (HEALTHY[:0], "has no rows"),
        (HEALTHY.rename(columns={"site": "sites"}), "lacks the column 'site'.*'sites'"),
        (HEALTHY.assign(x=np.nan), "no value of the feature 'x'"),
        (HEALTHY.replace(3, np.inf), r"In the baseline: Column 'x' holds an infinity.*row 2"),
        (HEALTHY.assign(site=1), "In the baseline: Context 'site' changed its type"),
        (np.ones(3), "one class label"),
        (np.ones((4, 3)), "needs the 2 columns"),
    ],
)
def test_a_bad_baseline_is_explained(baseline, message):
    with pytest.raises(ValueError, match=message):
        fitted(baseline)


def test_a_label_needs_the_classes():
    with pytest.raises(ValueError, match="requires y"):
        fitted("well", y=None)

"""On a table large enough for variants to share work, each still gives what its pipeline gives."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ctxnorm import ablate
from ctxnorm.classifiers.linear import LinearRegressionClassifier
from ctxnorm.core.rows import cell_hashes, row_hashes

pytestmark = pytest.mark.filterwarnings("ignore::ctxnorm.core.messages.ContextWarning")


def table(n_rows, n_features):
    rng = np.random.default_rng(0)
    site, y = rng.integers(4, size=n_rows), rng.integers(2, size=n_rows)
    part = np.where(np.arange(n_rows) % 5, "train", "test")
    site[:20:5] = 4
    values = (rng.normal(size=(n_rows, n_features)) + 0.1 * (y + site)[:, None]).round(1)
    return pd.DataFrame(values).add_prefix("x").assign(flat=1.0, site=site, y=y, part=part)


@pytest.mark.parametrize(
    ("shape", "change"),
    [
        ((60, 800), lambda frame: frame),
        # Weighting drops this feature, so it is more than a change of units.
        ((1500, 30), lambda frame: frame.assign(flat=frame["site"] ** 2, y=frame["y"] + frame.x0)),
    ],
    ids=["wide", "tall, numeric"],
)
def test_each_variant_equals_its_pipeline(shape, change):
    frame = change(table(*shape))
    result = ablate(frame, target="y", context="site", split="part")
    train, test = (frame[frame["part"] == side] for side in ("train", "test"))
    for (classifier, variant), rows in result.predictions.groupby(["classifier", "variant"]):
        pipeline = result.pipeline(variant, classifier=classifier).fit(train, train["y"])
        assert_allclose(rows["predicted"], pipeline.predict(test), atol=1e-10, err_msg=variant)


def test_a_linear_model_is_fitted_once_for_variants_that_differ_in_units(monkeypatch):
    widths, solve = [], LinearRegressionClassifier._solve

    def counting(model, features, targets):
        widths.append(features.shape[1])
        solve(model, features, targets)

    monkeypatch.setattr(LinearRegressionClassifier, "_solve", counting)
    ablate(table(60, 800), target="y", context="site", split="part", classifier="mlr")
    # As they are, normalized and shuffled; then the first two expanded.
    assert sorted(widths) == [801, 801, 801, 805, 805]


def test_hashes_are_those_of_pandas():
    frame = table(30, 3).assign(
        gap=[np.nan, -0.0, 0.0] * 10,
        flag=True,
        short=np.float32(0.1),
        kind=pd.Categorical(list("abc") * 10),
        nullable=pd.array([1, None] * 15),
        day=pd.date_range("2020", periods=30),
    )
    expected = pd.util.hash_pandas_object(frame, index=False)
    assert_array_equal(row_hashes(cell_hashes(frame)), expected)

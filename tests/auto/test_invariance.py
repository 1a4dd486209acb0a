"""Names and the order of the columns change none of auto's answers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.auto.test_auto import quick, sites

LABELS = np.array(["z", "b", "x", "a"])


@pytest.mark.filterwarnings("ignore:The answers in new contexts are not validated")
@pytest.mark.parametrize("n_sites", [2, 6])
def test_renamed_labels_and_contexts_and_reordered_columns(n_sites):
    def changed(table):
        return table.assign(site=[f"s{(97 - 7 * at) % 101}" for at in table["site"]]).iloc[:, ::-1]

    X, y = sites(n_sites + 2, shift=1, noise=1.5)
    train = X["site"] < n_sites
    plain = quick("site").fit(X[train], y[train])
    other = quick("site").fit(changed(X[train]), LABELS[y[train]])
    columns = np.searchsorted(other.classes_, LABELS)
    assert_allclose(other.predict_proba(changed(X))[:, columns], plain.predict_proba(X), atol=2e-3)
    assert_array_equal(other.predict(changed(X)), LABELS[plain.predict(X)])
    assert_array_equal(other.predict_set(changed(X))[:, columns], plain.predict_set(X))

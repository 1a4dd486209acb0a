"""What the strategies that wrap a classifier share."""

import gzip
import pickle
from pathlib import Path

import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from tests.released import cases


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize(
    ("release", "name"),
    [
        *(("fe3fcc5", name) for name in ("selector", "adjuster")),
        *(("915eae1", name) for name in ("selector", "adjuster-shifts", "gate")),
    ],
)
def test_a_released_pickle_updates_new_contexts_and_refuses_those_that_it_kept_nothing_of(
    release, name
):
    path = Path(cases.__file__).with_name(release) / "estimators.pickle.gz"
    content, columns, _ = pickle.loads(gzip.decompress(path.read_bytes()))[name]
    model, train = pickle.loads(content), cases.training()
    fresh = clone(model).fit(train[columns], train["y"])
    rows, y = train[columns][:30].assign(site="later"), train["y"][:30]
    expected = fresh.update(rows, y).predict_proba(rows)
    assert_allclose(model.update(rows, y).predict_proba(rows), expected, atol=1e-4)
    with pytest.raises(ValueError, match="fit it again to update that context"):
        model.update(train[columns], train["y"])

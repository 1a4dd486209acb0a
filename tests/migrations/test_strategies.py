"""Stored strategies with the hooks over all contexts at once, which no class may use today."""

import gzip
import pickle

import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from tests.migrations import array_hooks
from tests.released.cases import training

STORED = pickle.loads(gzip.decompress(array_hooks.STORED.read_bytes()))
TRAIN = training()[array_hooks.COLUMNS]


@pytest.mark.parametrize("name", STORED)
def test_it_answers_adapts_and_updates_also_once_stored_again(name):
    content, expected = STORED[name]
    fitted = pickle.loads(pickle.dumps(pickle.loads(content)))
    assert_allclose(array_hooks.answers(fitted), expected, atol=1e-9)
    with pytest.raises(ValueError, match=r"defines \w+_arrays"):
        clone(fitted).fit(TRAIN, training()["y"])


def test_a_training_context_of_fit_arrays_cannot_be_updated():
    fitted = pickle.loads(STORED["Center(context='site', unseen='estimate')"][0])
    before = pickle.dumps(fitted)
    with pytest.raises(ValueError, match=r"'a' cannot be updated, since Center\.fit_arrays"):
        fitted.update(TRAIN[:3])
    assert pickle.dumps(fitted) == before

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.dummy import DummyClassifier

from ctxnorm import BlendClassifier

X, Y = np.zeros((4, 1)), [0, 0, 0, 1]
# They answer (3/4, 1/4) and (1/2, 1/2).
MEMBERS = [("shares", DummyClassifier()), ("even", DummyClassifier(strategy="uniform"))]


@pytest.mark.parametrize(
    ("settings", "first"),
    [
        ({}, 3**0.5 / (3**0.5 + 1)),
        ({"weights": [2, 5]}, 9 / 10),
        ({"weights": [1, 3], "averaging": 1}, 9 / 16),
        ({"weights": [1, 0], "sharpness": 2}, 9 / 10),
        ({"weights": [0, 1], "doubt": 0.4}, 0.6 * 0.5 + 0.4 * 0.75),
    ],
)
def test_the_pool_by_hand(settings, first):
    found = BlendClassifier(MEMBERS, **settings).fit(X, Y).predict_proba(X[:1])
    assert_allclose(found, [[first, 1 - first]], atol=1e-3)


def test_members_that_rule_out_each_others_class_leave_even_odds():
    certain = [(str(at), DummyClassifier(strategy="constant", constant=at)) for at in (0, 1)]
    assert_allclose(BlendClassifier(certain).fit(X, Y).predict_proba(X), 0.5)


@pytest.mark.parametrize(
    "settings",
    [{"members": []}, {"weights": [1]}, {"weights": [1, -1]}, {"doubt": 2}, {"sharpness": 0}],
)
def test_bad_settings_are_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        BlendClassifier(**{"members": MEMBERS} | settings).fit(X, Y)

"""Broken contexts are marked, and ordinary ones are not."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from ctxnorm import AutoContextClassifier
from ctxnorm.auto.familiarity import Familiarity
from ctxnorm.datasets import load_penguins, load_peterson_barney, load_vowel
from tests.auto.test_auto import quick, sites
from tests.auto.test_update import stranger

VOWEL = load_vowel()
NAMES = [f"f{at}" for at in range(1, 11)]
TRAIN, TEST = (VOWEL[VOWEL["split"] == part] for part in ("train", "test"))
SPEAKER = TEST[NAMES][:66].to_numpy()
NOISE = np.random.default_rng(0).normal(size=SPEAKER.shape)


def learned(rows, names):
    speakers, vowels = (pd.factorize(rows[name], sort=True)[0] for name in ("speaker", "vowel"))
    return Familiarity(rows[names].to_numpy(float), speakers, vowels, names)


@pytest.fixture(scope="module")
def familiarity():
    return learned(TRAIN, NAMES)


def with_f3(values):
    return np.where(np.arange(10) == 2, np.reshape(values, (-1, 1)), SPEAKER)


def test_held_out_speakers_are_familiar_whole_skewed_or_in_a_few_rows():
    table, names = load_peterson_barney(), ["f0", "f1", "f2", "f3"]
    is_held = pd.factorize(table["speaker"])[0] % 2 == 1
    known, marked = learned(table[~is_held], names), []
    for _, rows in table[is_held].groupby("speaker"):
        parts = rows, rows[:10], rows[:2], rows[-1:]
        marked += [not known.judge(part[names].to_numpy(float)).is_familiar for part in parts]
    assert np.mean(marked) <= 0.05


@pytest.mark.parametrize(
    ("rows", "reason", "weight"),
    [
        (SPEAKER, "", 1),
        (with_f3(0.3), "'f3' never varies", 0.45),
        (with_f3(np.nan), "'f3' never varies", 0.45),
        (with_f3(100 * SPEAKER[:, 2]), "'f3' is on another scale", 0.45),
        (0 * SPEAKER, "and 7 more never varies", 0),
        (1000 * SPEAKER, "is on another scale", 0.05),
        (SPEAKER + 20, "is on another scale", 0.5),
        (SPEAKER.mean(axis=0) + SPEAKER.std(axis=0) * NOISE, "like noise", 0),
    ],
)
def test_a_broken_context_is_marked_with_its_cause(familiarity, rows, reason, weight):
    judgement = familiarity.judge(rows)
    assert reason in judgement.reason
    assert judgement.weight == pytest.approx(weight)


def test_one_training_context_is_enough():
    known = learned(TRAIN[:66], NAMES)
    assert known.judge(TRAIN[NAMES][66:132].to_numpy()).is_familiar
    assert known.judge(SPEAKER + 20).is_familiar
    assert not known.judge(1000 * SPEAKER).is_familiar
    assert not known.judge(0 * SPEAKER).is_familiar


def test_a_feature_that_is_flat_in_a_training_context_is_not_dead():
    train = TRAIN.assign(f3=TRAIN["f3"].mask(TRAIN.index < 66, 0.3))
    assert learned(train, NAMES).judge(with_f3(0.3)).is_familiar


def test_probabilities_fall_toward_the_training_shares(familiarity):
    sure = np.eye(11)[:3]
    tempered = familiarity.tempered(sure, [1, 0.5, 0])
    np.testing.assert_allclose(np.diag(tempered), [1, 0.5 + 0.5 / 11, 1 / 11])
    np.testing.assert_allclose(tempered.sum(axis=1), 1)


def test_it_holds_no_rows(familiarity):
    assert len(pickle.dumps(familiarity)) < TRAIN[NAMES].to_numpy().nbytes / 10


def test_update_with_rows_of_one_class_leaves_single_rows_their_blind_answer():
    model = quick("site").fit(*sites(8, shift=5))
    X, y = stranger(rows=20, offset=1.0)
    model.update(X[y == 0])
    assert_array_equal(
        [model.predict(X[at : at + 1])[0] for at in range(4)], model.predict_blind(X[:4])
    )


@pytest.mark.filterwarnings("ignore:The answers in new contexts are not validated")
def test_without_validation_a_far_context_is_less_sure_than_a_near_one():
    model = quick("site").fit(*sites(1, shift=0, rows=30))
    near, far = (model.predict_proba(stranger(offset=offset)[0]) for offset in (0.0, 7.0))
    assert far.max() < near.max(axis=1).mean() - 0.1


def test_a_context_without_the_class_that_makes_the_correlations_is_no_noise():
    penguins = load_penguins().dropna(subset="sex")
    X, y = penguins.filter(regex="_mm|_g$|sex"), penguins["species"]
    model = AutoContextClassifier("sex", budget="quick", independent_rows=True).fit(X[::2], y[::2])
    others = (y != "Gentoo") & (np.arange(len(y)) % 3 == 1)
    assert model.decisions(X[others])["familiar"].all()
    assert model.score(X[others], y[others]) > 0.9

import numpy as np
import pandas as pd
import pytest

from ctxnorm import diagnose
from ctxnorm.core.target import class_labels, is_measurement, outcome_values

RANDOM = np.random.default_rng(0)
AGES = pd.Series(RANDOM.integers(18, 86, 2000), name="age")
MEASUREMENTS = {
    "ages": AGES,
    "nullable": AGES.astype("Int64").mask(AGES == 30),
    "objects": AGES.astype(object),
    "counts": RANDOM.geometric(0.1, 500) - 1,
    "halves": np.repeat(np.arange(11) / 2, 9),
    "small": np.arange(15),
}
CLASSES = {
    "letters": RANDOM.integers(0, 26, 500),
    "faces": np.repeat(np.arange(40) * 3 + 100, 10),
    "doses": [0.5, 1, 1.5] * 9,
    "ratings": [1, 2, 3, 4, 5, 5],
    "flags": [True, False] * 9,
    "category": AGES.astype("category"),
    "codes": AGES.map("{:03}".format),
}


@pytest.mark.parametrize("name", MEASUREMENTS)
def test_a_measurement_is_not_taken_for_classes(name):
    column = pd.Series(MEASUREMENTS[name], name="y")
    assert is_measurement(column)
    assert outcome_values(column.dropna()).tolist() == column.dropna().tolist()
    with pytest.raises(ValueError, match="'y' is a measurement"):
        class_labels(column)


@pytest.mark.parametrize("name", CLASSES)
def test_classes_stay_classes(name):
    column = pd.Series(CLASSES[name])
    assert not is_measurement(column)
    assert len(set(class_labels(column))) == column.nunique()


def test_a_measurement_can_be_forced():
    assert class_labels(AGES, forced=True).tolist() == AGES.tolist()


@pytest.mark.parametrize("read", [class_labels, outcome_values])
def test_a_stray_word_is_named(read):
    with pytest.raises(ValueError, match="mixed with the text 'old'"):
        read(pd.Series([*AGES, "old"]))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["a", "b"], "holds text"),
        (pd.date_range("2020", periods=2), "holds dates"),
        ([1, np.inf], "holds inf"),
        ([2.5, 2.5], "only one value"),
    ],
)
def test_unusable_outcomes_are_refused(values, message):
    with pytest.raises(ValueError, match=message):
        outcome_values(pd.Series(values))


def test_diagnose_points_to_ablate():
    with pytest.raises(ValueError, match=r"'age' is a measurement.*ctxnorm ablate"):
        diagnose(pd.DataFrame({"age": AGES, "x": AGES % 3}), target="age")

import numpy as np
import pandas as pd
import pytest

from ctxnorm.core.ranges import Ranges, trusted_ranges
from ctxnorm.core.units import refuse_other_units

AGES, SEXES, RATINGS = np.linspace(20, 50, 60), np.arange(60) % 2, np.arange(60) % 5 + 1
CLEAN = {
    "normal": lambda random, size: random.normal(50, 10, size),
    "skewed": lambda random, size: random.lognormal(0, 1, size),
    "counts": lambda random, size: random.poisson(3, size),
    "mostly zero": lambda random, size: random.poisson(20, size) * (random.random(size) < 0.2),
    "ratings": lambda random, size: random.integers(1, 6, size),
    "booleans": lambda random, size: random.random(size) < 0.3,
}


def ranges(first, curves=()):
    frame = pd.DataFrame(first)
    return Ranges.of(frame, range(frame.shape[1]), curves)


@pytest.mark.parametrize("check", [Ranges.refuse_far, Ranges.refuse_rescaled])
@pytest.mark.parametrize(
    ("first", "second", "both"),
    [
        (AGES, 12 * AGES, "240 to 600, but in training from 20 to 50"),
        (12 * AGES, AGES / 12, "but in training from 240 to 600"),
        (SEXES, SEXES + 1, "1 to 2, but in training from 0 to 1"),
        (SEXES + 1, SEXES, "0 to 1, but in training from 1 to 2"),
        (RATINGS, RATINGS - 1, "0 to 4, but in training from 1 to 5"),
    ],
)
def test_another_unit_or_coding_is_refused_with_both_ranges(check, first, second, both):
    with pytest.raises(ValueError, match=f"{both}.*--extrapolate"):
        check(ranges(first), pd.DataFrame(second))
    with trusted_ranges():
        check(ranges(first), pd.DataFrame(second))


@pytest.mark.parametrize(
    ("second", "curves"),
    [
        ([480], []),
        ([*AGES, *AGES, 480], []),
        (np.linspace(60, 85, 20), []),
        (np.linspace(58, 64, 20), [0]),
        (AGES / 12, []),
    ],
)
def test_a_covariate_is_refused_also_in_few_rows_and_sooner_on_a_curve(second, curves):
    with pytest.raises(ValueError, match="but in training from 20 to 50"):
        ranges(AGES, curves).refuse_far(pd.DataFrame(second))


@pytest.mark.parametrize(
    ("first", "factor", "shift"),
    [
        ((240, 840), 12, 0),
        ((90, 240), 2.2, 0),
        ((6, 200), 12, 0),
        ((5, 95), 100, 0),
        ((20, 70), 1, 45),
    ],
)
def test_a_covariate_in_a_larger_unit_or_centred_is_refused_and_a_part_of_it_is_not(
    first, factor, shift
):
    values = np.linspace(*first, 90)
    ranges(values).refuse_far(pd.DataFrame(0.9 * values[:9]))
    with pytest.raises(ValueError, match="but in training from"):
        ranges(values).refuse_far(pd.DataFrame(values / factor - shift))


def test_values_just_beyond_the_range_and_one_extreme_feature_value_pass():
    ranges(AGES, [0]).refuse_far(pd.DataFrame([17, 52, 55]))
    ranges(np.linspace(13, 85, 900)).refuse_far(pd.DataFrame(np.linspace(8, 49, 80)))
    ranges(AGES).refuse_rescaled(pd.DataFrame([*AGES, 480]))


def test_a_new_context_may_rescale_most_features_but_not_one():
    first = np.column_stack([AGES] * 3)
    ranges(first).refuse_rescaled(pd.DataFrame(first * [9, 9, 1]), is_new=True)
    with pytest.raises(ValueError, match="Column 1 runs"):
        ranges(first).refuse_rescaled(pd.DataFrame(first * [1, 9, 1]), is_new=True)


@pytest.mark.parametrize("kind", CLEAN)
@pytest.mark.parametrize(("n_first", "n_second"), [(8, 3), (30, 10), (30, 300)])
def test_clean_features_pass_however_many(kind, n_first, n_second):
    values = CLEAN[kind](np.random.default_rng(0), (n_first + n_second, 200))
    ranges(values[:n_first]).refuse_rescaled(pd.DataFrame(values[n_first:]))


@pytest.mark.parametrize("kind", CLEAN)
def test_clean_covariates_pass(kind):
    values = CLEAN[kind](np.random.default_rng(0), (100, 20))
    ranges(values[:50]).refuse_far(pd.DataFrame(values[50:]))


def test_the_ranges_of_chunks_are_those_of_the_whole():
    values = np.column_stack([AGES, np.where(AGES < 40, np.nan, SEXES)])
    for ours, whole in zip(
        ranges(values[:9]).merged(ranges(values[9:])), ranges(values), strict=True
    ):
        assert np.array(ours, float) == pytest.approx(np.array(whole, float))


def test_units_are_compared_by_their_meaning():
    refuse_other_units({"a": "µg/mL", "b": "yr", "c": "mm"}, {"a": "ug/ml", "b": "Years"}, "it")
    with pytest.raises(ValueError, match="'a' is in 'cm', where it has 'mm'"):
        refuse_other_units({"a": "mm"}, {"a": "cm"}, "it")

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ctxnorm.strategies.accumulator import UNLABELLED, KeptRows, RowMemory, Rows, check_forget


def streamed(values, size, capacity=1000, forget=0.0):
    memory = RowMemory.empty(capacity)
    for part in np.reshape(values, (-1, size, 1)).astype(float):
        memory = memory.added(part, forget=forget)
    return memory


def test_it_holds_every_row_until_it_is_full_and_then_a_fair_sample():
    assert sorted(streamed(np.arange(900), 100).sample[:, 0]) == list(range(900))
    memory = streamed(np.arange(20_000), 500)
    assert len(memory.rows) == 1000
    assert_allclose(np.bincount(memory.sample[:, 0].astype(int) // 5000), 250, atol=45)


@pytest.mark.parametrize("size", [1, 1000])
def test_repeated_values_keep_their_shares(size):
    sample = streamed(np.arange(2000) % 4 == 0, size, capacity=400).sample
    assert sample.mean() == pytest.approx(0.25, abs=0.06)


def test_a_row_is_remembered_as_often_as_its_weight_says():
    memory = streamed(np.arange(10_000), 10, forget=0.002)
    ages = 9999 - memory.sample[:, 0]
    assert len(ages) == pytest.approx(500, rel=0.12)
    assert ages.mean() == pytest.approx(500, rel=0.12)
    assert_allclose(memory.weights, 0.998 ** (ages // 10 * 10))


def test_the_order_within_a_call_and_the_last_bits_change_nothing():
    random = np.random.default_rng(0)
    rows, classes = random.integers(-2, 3, (300, 3)) / 1.0, random.integers(-1, 2, 300)
    rows[::7, 1] = np.nan
    order = random.permutation(300)
    first = RowMemory.empty(40).added(rows, classes)
    second = RowMemory.empty(40).added(np.asfortranarray(rows[order]) * (1 - 1e-15), classes[order])
    assert_allclose(first.rows, second.rows)
    assert_array_equal(first.classes, second.classes)


def test_labelled_rows_of_every_class_outlast_the_others():
    classes = np.repeat([0, 1], [500, 2])
    memory = RowMemory.empty(20).added(np.arange(502.0)[:, None], classes)
    memory = memory.added(np.arange(1000.0, 9000)[:, None], forget=0.01)
    assert (memory.sample >= 1000).all()
    assert np.bincount(memory.classes[memory.classes != UNLABELLED]).tolist() == [5, 2]
    assert memory.n_remembered == 20


@pytest.mark.parametrize("forget", [1, -0.1, np.nan, True, "0.1", None])
def test_forget_is_a_share_under_one(forget):
    with pytest.raises(ValueError, match="forget must be from 0 up to but not including 1"):
        check_forget(forget)


def test_a_table_is_kept_by_context_and_joins_a_call_without_repeats():
    table = pd.DataFrame({"x": [1, 2, 3, 4], "note": list("pqrs")}, index=[7, 7, 0, 0])
    kept = KeptRows().added(Rows.of(table, np.array([0, 5, 5, 0]), np.array([0, 1, -1, 1])))
    rows = kept.of_contexts(np.array([5, 0]))
    found = set(zip(rows.X["note"], rows.codes, rows.classes, strict=True))
    assert found == {("q", 0, 1), ("r", 0, -1), ("p", 1, 0), ("s", 1, 1)}

    call = pd.DataFrame({"x": [9.0, 2.0], "note": ["z", "q"]})
    joined = kept.memory(5).joined(call)
    assert dict(zip(joined.table["note"], joined.labels, strict=True)) == {"q": 1, "r": -1, "z": -1}
    assert len(joined.table) == 3
    assert joined.table["note"][joined.asked].tolist() == ["z", "q"]


def test_later_rows_outweigh_earlier_ones_only_by_forgetting():
    rows = np.arange(2.0)[:, None]
    assert not RowMemory.empty().added(rows).outweighs(1)
    # Two rows leave each earlier one a quarter of its weight.
    memory = RowMemory.empty().added(rows, forget=0.5)
    assert (memory.outweighs(7), memory.outweighs(8)) == (True, False)

"""Every path of the compiled search gives what the whole `cdist` matrix gives, to the last bit."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist

from ctxnorm.kernels.blocks import search_in_blocks
from ctxnorm.kernels.neighbors import NeighborIndex
from ctxnorm.kernels.search import loops, machine, planning, ranking
from ctxnorm.kernels.search.screens import Screen
from ctxnorm.kernels.search.tree import Tree, build_tree

METRICS = ["manhattan", "euclidean", "chebyshev"]
HERE = machine.processor()
SCREENS = [
    *([("manhattan", "uint8")] if HERE.is_x86 else []),
    *((metric, dtype) for metric in METRICS for dtype in ("uint16", "float64")),
]
x86_only = pytest.mark.skipif(not HERE.is_x86, reason="needs an x86 processor")


def with_outliers(rng, n, d):
    return rng.normal(size=(n, d)) * np.where(rng.random((n, d)) < 0.02, 1e12, 1)


def with_queries_outside(rng, n, d):
    return rng.normal(size=(n, d)) + 10.0 ** rng.integers(9, size=(n, 1)) * (np.c_[:n] < 30)


KINDS = {
    "normal": lambda rng, n, d: rng.normal(size=(n, d)),
    "duplicates": lambda rng, n, d: rng.normal(size=(n // 5, d))[rng.integers(n // 5, size=n)],
    "boolean": lambda rng, n, d: rng.integers(2, size=(n, d)) * 1.0,
    "tenths": lambda rng, n, d: rng.integers(5, size=(n, d)) / 10,
    "one-hot": lambda rng, n, d: np.c_[rng.normal(size=(n, 2)), np.eye(d)[rng.integers(d, size=n)]],
    "offset": lambda rng, n, d: 1e15 + 3 * rng.normal(size=(n, d)),
    "mixed scales": lambda rng, n, d: rng.normal(size=(n, d)) * 10 ** rng.uniform(-9, 9, d),
    "heavy tails": lambda rng, n, d: rng.standard_cauchy((n, d)),
    "outliers": with_outliers,
    "queries outside": with_queries_outside,
    "low rank": lambda rng, n, d: rng.normal(size=(n, 2)) @ rng.normal(size=(2, d)),
    "sorted": lambda rng, n, d: np.sort(rng.normal(size=(n, d)), axis=0)[::-1].copy(),
    "squares underflow": lambda rng, n, d: 1e-161 * rng.normal(size=(n, d)),
    "subnormal": lambda rng, n, d: 1e-322 * rng.normal(size=(n, d)),
    "squares overflow": lambda rng, n, d: 5e153 * rng.normal(size=(n, d)),
    "huge": lambda rng, n, d: 1.7e308 * rng.uniform(-1, 1, size=(n, d)),
    "all tied": lambda rng, n, d: np.full((n, d), 0.1),
}


def assert_plain(blocks, train, queries, k, metric):
    matrix = cdist(queries, train, metric.replace("manhattan", "cityblock"))
    owners, indices = np.nonzero(matrix <= np.sort(matrix, axis=1)[:, [k - 1]])
    order = np.lexsort((matrix[owners, indices], owners))
    blocks = list(blocks)
    found = [(b.rows.start + b.owners(), b.indices, b.distances) for b in blocks]
    wanted = owners[order], indices[order], matrix[owners, indices][order]
    for ours, theirs in zip(zip(*found, strict=True), wanted, strict=True):
        assert_array_equal(np.concatenate(ours), theirs)
    assert all(b.rows.stop - b.rows.start == b.n_queries for b in blocks)


def assert_method_is_plain(method, train, queries, k, metric, room=3000):
    blocks = search_in_blocks([method, Screen(train, metric)], queries, k, 40, room, 1)
    assert_plain(blocks, train, queries, k, metric)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", KINDS)
def test_every_path_equals_the_plain_search(kind, metric):
    rng = np.random.default_rng(0)
    for n_features, k in [(1, 3), (3, 1), (8, 40), (21, 5)]:
        n_rows = rng.integers(300, 500)
        queries, train = np.split(KINDS[kind](rng, n_rows + 99, n_features), [99])
        blocks = NeighborIndex(train).search_compiled(queries, k, metric, block_size=5000)
        assert_plain(blocks, train, queries, k, metric)
        methods = [Tree(build_tree(train), metric, spare) for spare in (1, 24)]
        methods += [
            Screen(train, metric, dtype, train[0], scale)
            for own, dtype in SCREENS
            for scale in (3.3, 32, 5000)
            if own == metric and dtype != "float64"
        ]
        for method in methods:
            assert_method_is_plain(method, train, queries[:34], k, metric)


VALUES = (
    st.floats(allow_nan=False, allow_infinity=False)
    | st.floats(-300, 300)
    | st.integers(-600, 600).map(lambda halves: halves / 2)
    | st.sampled_from([32767.0, 32768.0, 65536.0, 2.0**30, 2.0**31])
)


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(
    rows=arrays(float, st.tuples(st.integers(5, 40), st.integers(1, 10)), elements=VALUES),
    scale=st.sampled_from([1e-100, 0.1, 1, 7, 1e100]),
    data=st.data(),
)
def test_any_values_any_k_and_any_coding(rows, scale, data):
    queries, train = np.split(rows, [data.draw(st.integers(1, 4))])
    k = data.draw(st.integers(1, len(train)))
    for metric, dtype in SCREENS:
        screen = Screen(train, metric, dtype, train[-1], 1 if dtype == "float64" else scale)
        assert_method_is_plain(screen, train, queries, k, metric, room=1)
    for metric in METRICS:
        assert_method_is_plain(Tree(build_tree(train), metric), train, queries, k, metric)


@pytest.mark.parametrize(("metric", "dtype"), [s for s in SCREENS if s[1] != "float64"])
def test_the_bound_holds_where_rounding_does_its_worst(metric, dtype):
    # Row 0 is the nearest, at 0.002 a feature, but every one of its codes differs from the query's.
    train = np.repeat([[0.501], [0.496], *np.c_[3:100]], 16, axis=1)
    found = Screen(train, metric, dtype, np.zeros(16), 1).search(np.full((3, 16), 0.499), 1, 99)
    assert found.indices.tolist() == [0, 0, 0]


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", ["normal", "one-hot", "mixed scales", "heavy tails", "boolean"])
def test_integer_screens_answer_most_queries_themselves(kind, metric):
    queries, train = np.split(KINDS[kind](np.random.default_rng(1), 8100, 12), [100])
    methods = planning.plan(train, queries, 1, metric, 100, 1)
    screens = [m for m in methods if isinstance(m, Screen) and m.dtype != "float64"]
    answered = sum(screen.search(queries, 1, 10**6).counts for screen in screens)
    assert np.mean(answered > 0) > 0.8


@pytest.mark.parametrize(("tree_seconds", "is_used"), [(1e-6, True), (10, False)])
def test_a_tree_is_used_where_the_probe_finds_it_faster(tree_seconds, is_used, monkeypatch):
    def seconds(methods, probe, k):
        return tree_seconds if isinstance(methods[0], Tree) else 1

    monkeypatch.setattr(planning, "_seconds_a_query", seconds)
    monkeypatch.setattr(planning, "perf_counter", lambda: 0.0)
    queries, train = np.split(KINDS["duplicates"](np.random.default_rng(2), 2200, 2), [200])
    methods = planning.plan(train, queries, 2, "manhattan", 1000, 1)
    assert isinstance(methods[0], Tree) == is_used
    assert_plain(search_in_blocks(methods, queries, 2, 64, 999, 2), train, queries, 2, "manhattan")


@pytest.mark.parametrize("kind", ["normal", "boolean"])
def test_many_narrow_queries_get_a_tree_unless_ties_defeat_it(kind):
    queries, train = np.split(KINDS[kind](np.random.default_rng(2), 2100, 3), [100])
    methods = planning.plan(train, queries, 1, "euclidean", 10**6, 1)
    assert isinstance(methods[0], Tree) == (kind == "normal")
    assert_plain(search_in_blocks(methods, queries, 1, 64, 999, 2), train, queries, 1, "euclidean")


@x86_only
@pytest.mark.parametrize("features", ["", "+avx2"])
@pytest.mark.parametrize(("metric", "dtype"), SCREENS)
def test_narrower_processors_agree(metric, dtype, features, monkeypatch):
    if features not in HERE.features:
        pytest.skip("needs AVX2")
    monkeypatch.setattr(machine, "processor", lambda: HERE._replace(name="", features=features))
    queries, train = np.split(np.random.default_rng(3).normal(size=(540, 19)), [33])
    screen = Screen(train, metric, dtype, np.zeros(19), 1 if dtype == "float64" else 32)
    assert screen.search(queries, 2, 999).counts.all()
    assert_method_is_plain(screen, train, queries, 2, metric)


@x86_only
@pytest.mark.parametrize(("features", "register"), [("+avx2", "ymm"), ("+avx2,+avx512bw", "zmm")])
@pytest.mark.parametrize(
    ("metric", "dtype", "instruction"),
    [
        ("manhattan", "uint8", "vpsadbw"),
        ("manhattan", "uint16", "vpaddusw"),
        ("euclidean", "uint16", "vpmaddwd"),
        ("chebyshev", "uint16", "vpmaxuw"),
        ("manhattan", "float64", "vsubpd"),
    ],
)
def test_the_inner_loop_is_vector_code(metric, dtype, instruction, features, register):
    target = HERE._replace(name="", features=features)
    lines = machine.assembly(loops.scan_source(dtype, metric, target), target).splitlines()
    assert sum(instruction in line and register in line for line in lines) >= 8


def test_follows_a_scipy_that_fuses_multiply_and_add(monkeypatch):
    def fused(queries, train):
        total = 0.0
        for gap in np.subtract(queries[0], train[0]):
            total = float(Fraction(total) + Fraction(gap) ** 2)
        return np.sqrt([[total]])

    monkeypatch.setattr(ranking, "cdist", fused)
    queries, train = np.split(np.random.default_rng(4).normal(size=(90, 9)), [40])
    found = Screen(train, "euclidean").search(queries, 1, 99)
    pairs = zip(queries, train[found.indices], strict=True)
    assert found.distances.tolist() == [fused([a], [b])[0, 0] for a, b in pairs]

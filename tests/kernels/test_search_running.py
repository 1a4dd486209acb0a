"""The compiled search among threads, processes, pickles and caches."""

import os
import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist

from ctxnorm import NearestNeighborClassifier
from ctxnorm.kernels import neighbors
from ctxnorm.kernels.search import planning

RNG = np.random.default_rng(0)
X, Y, QUERIES = RNG.normal(size=(3000, 9)), RNG.integers(3, size=3000), RNG.normal(size=(200, 9))
MATRIX = cdist(QUERIES, X, "cityblock")
WINNERS = Y[MATRIX.argmin(axis=1)]


@pytest.fixture
def plans(monkeypatch):
    """Makes every job count as large, and lists the number of queries of each plan made."""
    made, plan = [], planning.plan
    monkeypatch.setattr(neighbors, "_SMALL_WORK", 0)
    monkeypatch.setattr(neighbors, "_WORK_BEFORE_COMPILING", 0)
    monkeypatch.setattr(planning, "plan", lambda *given: made.append(given[4]) or plan(*given))
    return made


def python(code, **environment):
    command = [sys.executable, "-c", code]
    environment = os.environ | environment | {"PYTHONPATH": str(Path(__file__).parents[2])}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_small_calls_share_their_preparation(plans):
    model = NearestNeighborClassifier().fit(X, Y)
    assert_array_equal([model.predict([query])[0] for query in QUERIES[:150]], WINNERS[:150])
    assert plans == [1, 9, 73]
    assert_array_equal(model.predict(np.tile(QUERIES, (5, 1))), np.tile(WINNERS, 5))
    assert_array_equal(model.predict(QUERIES[:1]), WINNERS[:1])
    assert plans == [1, 9, 73, 1150]


def test_class_distances_prepare_each_class_once(plans):
    model = NearestNeighborClassifier().fit(X, Y)
    wanted = np.column_stack([MATRIX[:, np.equal(Y, code)].min(axis=1) for code in range(3)])
    for _ in range(2):
        assert_array_equal(model.class_distances(QUERIES), wanted)
    assert len(plans) == 3


def test_a_new_metric_or_new_rows_get_a_new_plan(plans):
    model = NearestNeighborClassifier().fit(X, Y)
    model.predict(QUERIES)
    model.set_params(metric="euclidean")
    assert_array_equal(model.predict(QUERIES), Y[cdist(QUERIES, X).argmin(axis=1)])
    assert_array_equal(model.fit(-X, Y).predict(QUERIES), Y[cdist(QUERIES, -X).argmin(axis=1)])


def test_a_pickle_holds_nothing_prepared(plans):
    model = NearestNeighborClassifier().fit(X, Y)
    fresh = pickle.dumps(model)
    model.predict(QUERIES), model.class_distances(QUERIES)
    assert pickle.dumps(model) == fresh
    assert_array_equal(pickle.loads(fresh).predict(QUERIES), WINNERS)


def test_threads_share_one_model(plans):
    model = NearestNeighborClassifier(n_jobs=2).fit(X, Y)
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(model.predict, [QUERIES] * 12)), [WINNERS] * 12)


def test_joblib_workers_search_memory_mapped_rows():
    def nearest(train, queries):
        blocks = neighbors.NeighborIndex(train).search_compiled(queries, 1, "manhattan", -1)
        return np.concatenate([block.indices for block in blocks])

    found = joblib.Parallel(2, max_nbytes=1)([joblib.delayed(nearest)(X, QUERIES)] * 2)
    assert_array_equal(found, [MATRIX.argmin(axis=1)] * 2)


def test_memory_stays_bounded_when_all_rows_tie(plans):
    index = neighbors.NeighborIndex(np.zeros((20_000, 2)))
    next(index.search(np.ones((100, 2)), 1))
    tracemalloc.start()
    try:
        blocks = index.search(np.ones((600, 2)), 1, n_jobs=3)
        n_found = sum(len(block.indices) for block in blocks)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert n_found == 600 * 20_000
    assert peak < 50e6 < 16 * n_found


def test_the_papers_jobs_never_import_numba():
    code = """
import sys
from ctxnorm import NearestNeighborClassifier, NearestNeighborImputer, datasets
vowel = datasets.load_vowel()
hepatitis = datasets.load_hepatitis().drop(columns=["age", "sex", "class"])
from ctxnorm.kernels import neighbors
neighbors._WORK_BEFORE_COMPILING = 0
NearestNeighborImputer().fit_transform(hepatitis)
X = vowel.loc[:, "f1":"f10"]
NearestNeighborClassifier().fit(X[:528], vowel["vowel"][:528]).predict(X[528:])
print(*sys.modules)
"""
    assert not {"numba", "llvmlite"} & set(python(code))


def test_kernels_compile_where_no_cache_can_be_written(tmp_path):
    (tmp_path / "kernel.py").write_text(
        "from ctxnorm.kernels.compiling import compiled\ntwice = compiled(lambda x: 2 * x)"
    )
    # Files in the folders' places stop the superuser too.
    blocked = tmp_path / "__pycache__"
    blocked.touch()
    code = f"""
import sys
sys.path.append({str(tmp_path)!r})
from kernel import twice
print(twice(4), twice.stats.cache_path)
"""
    folders = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    assert python(code, **folders) == ["8", "None"]


@pytest.mark.skipif(sys.platform != "linux", reason="forking is safe on Linux only")
def test_forked_children_search_before_and_after_their_parent():
    code = """
import multiprocessing, warnings
import numpy as np
from ctxnorm.kernels.neighbors import NeighborIndex
from ctxnorm.kernels.search import planning
warnings.simplefilter("error", UserWarning)
train = np.random.default_rng(0).normal(size=(9000, 30))
index = NeighborIndex(train)
def finds_itself(n_jobs):
    blocks = index.search_compiled(train[:500], 1, "manhattan", n_jobs)
    return np.concatenate([block.indices for block in blocks]).tolist() == list(range(500))
for _ in range(2):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(*pool.map(finds_itself, [-1, 2]), finds_itself(2))
"""
    assert python(code) == ["True"] * 6

"""Whatever keeps the compiled kernels from running, the plain path answers, with one warning."""

import sys
import warnings
from itertools import islice

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ctxnorm
from ctxnorm.kernels import fallback, features
from ctxnorm.kernels.neighbors import NeighborIndex
from ctxnorm.strategies.imputer import NearestNeighborImputer

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(300, 3)), np.arange(300) % 2
TABLE = pd.DataFrame(X, columns=list("uvw")).assign(site=np.arange(300) % 5)
GAPS = TABLE.assign(u=TABLE["u"].mask(TABLE.index % 7 == 0), w=TABLE["site"] * 1.0)
JOBS = {
    "normalize": lambda: ctxnorm.ContextualNormalizer("site").fit_transform(GAPS),
    "weight": lambda: ctxnorm.ContextualWeighter("site").fit_transform(TABLE, Y),
    "search": lambda: ctxnorm.NearestNeighborClassifier().fit(X, Y).class_distances(X + 1),
    "donors": lambda: NearestNeighborImputer().fit_transform(GAPS),
}
COMPILED = ("ctxnorm.kernels.compiling", "ctxnorm.kernels.grouped", "ctxnorm.kernels.search")


@pytest.fixture(autouse=True)
def untried(monkeypatch):
    monkeypatch.setattr(fallback, "_failure", None)


def make_all_large(monkeypatch):
    monkeypatch.setattr(features, "LEAST_CELLS", 1)
    monkeypatch.setattr(features, "LEAST_ROWS", 1)
    monkeypatch.setattr(NeighborIndex, "repays_compiling", lambda *job: True)


@pytest.fixture(params=["absent", "changed", "failing"])
def broken_numba(request, monkeypatch):
    """The kernels are imported afresh, under a Numba that is broken in one of three ways."""
    import numba

    def fail(*arguments):
        raise ValueError("LLVM refuses\nat length")

    def forget():
        return {name: sys.modules.pop(name) for name in [*sys.modules] if name.startswith(COMPILED)}

    if request.param == "absent":
        monkeypatch.setitem(sys.modules, "numba", None)
    elif request.param == "changed":
        monkeypatch.delattr("numba.core.compiler_lock.global_compiler_lock")
    else:
        monkeypatch.setattr(numba, "njit", lambda **options: lambda function: fail)
    attributes, before = dict(vars(ctxnorm.kernels)), forget()
    yield
    forget()
    sys.modules.update(before)
    for name in vars(ctxnorm.kernels).keys() - attributes:
        delattr(ctxnorm.kernels, name)
    vars(ctxnorm.kernels).update(attributes)


@pytest.mark.parametrize("job", JOBS)
def test_the_same_answers_and_one_warning(job, broken_numba, monkeypatch):
    with warnings.catch_warnings(action="ignore"):
        wanted = JOBS[job]()
    make_all_large(monkeypatch)
    with warnings.catch_warnings(record=True, action="always") as caught:
        for _ in range(2):
            assert_allclose(JOBS[job](), wanted, rtol=1e-13)
    [said] = [str(each.message) for each in caught if "Numba" in str(each.message)]
    assert "\n" not in said


def test_an_ablation_warns_once(broken_numba, monkeypatch):
    make_all_large(monkeypatch)
    options = {"target": "y", "context": "site", "strategy": "normalize", "classifier": "nn"}
    with pytest.warns(ctxnorm.ContextWarning, match="Numba") as caught:
        ctxnorm.ablate(TABLE.assign(y=Y), **options)
    assert len(caught) == 1


def test_a_search_that_fails_midway_is_finished_plainly(monkeypatch):
    def blocks():
        return NeighborIndex(X).search(X + 1, 2, block_size=3000)

    def failing(*arguments):
        yield from islice(wanted, 3)
        raise RuntimeError

    wanted = list(blocks())
    make_all_large(monkeypatch)
    monkeypatch.setattr(NeighborIndex, "search_compiled", failing)
    with pytest.warns(ctxnorm.ContextWarning, match="RuntimeError"):
        found = list(blocks())
    assert [block.rows for block in found] == [block.rows for block in wanted]
    assert_array_equal(*([block.indices for block in each] for each in (found, wanted)))


def test_bad_input_is_not_blamed_on_the_compiler(monkeypatch):
    make_all_large(monkeypatch)
    with pytest.raises(ValueError, match="infinity"):
        ctxnorm.ContextualNormalizer("site").fit(TABLE.assign(u=np.inf))
    assert fallback._failure is None

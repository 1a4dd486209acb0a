import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context

from ctxnorm import ContextWarning, SkadaStrategy, ablate
from ctxnorm.testing import check_strategy
from tests.strategies.test_aligner import SETTINGS, features, mixed_sites, site, sites

# Importing it would turn on metadata routing for every other test.
with config_context():
    skada = pytest.importorskip("skada")

MAPPINGS = ["CORAL", "SubspaceAlignment(n_components=9)", "LinearOTMapping", "OTMapping"]


@pytest.mark.parametrize("adapter", MAPPINGS)
def test_it_passes_the_checks(adapter):
    check_strategy(f"ctxnorm:SkadaStrategy(adapter={adapter!r})")


@pytest.mark.parametrize(
    "adapter",
    [
        skada.CORALAdapter(),
        skada.SubspaceAlignmentAdapter(n_components=2),
        skada.LinearOTMappingAdapter(),
        skada.OTMappingAdapter(),
    ],
    ids=repr,
)
def test_a_new_context_is_skadas_source_whatever_else_is_new(adapter):
    train = sites("ab")
    model = SkadaStrategy("site", adapter=adapter, standardize=False, unseen="estimate").fit(train)
    expected = adapter.fit_transform(
        np.vstack([features(site("y")), features(train)]),
        sample_domain=np.repeat([1, -1], [60, 120]),
    )
    assert_allclose(model.transform(sites("yz"))[:60], expected[:60], atol=1e-7)


def test_contexts_share_one_space_where_the_adapter_finds_one_for_each_pair():
    class Turning(skada.base.BaseAdapter):
        def fit_transform(self, X, y=None, *, sample_domain=None):
            self.axes_ = np.linalg.svd(X[sample_domain > 0])[2]
            return self.transform(X)

        def transform(self, X, **ignored):
            return X @ self.axes_

    model = SkadaStrategy("site", adapter=Turning()).fit(sites("ab"))
    assert_allclose(model.transform(site("a")), model.transform(site("a").assign(site="b")))


def test_a_small_context_is_only_centred():
    model = SkadaStrategy("site", adapter="LinearOTMapping", standardize=False, unseen="estimate")
    new = site("z")[:2]
    with pytest.warns(ContextWarning, match="only centred"):
        output = model.fit(site("a")).transform(new)
    shift = features(site("a")).mean(axis=0) - features(new).mean(axis=0)
    assert_allclose(output, features(new) + shift)


@pytest.mark.parametrize(
    ("adapter", "message"),
    [
        ("KLIEPReweight", "weights rows"),
        (skada.GaussianReweightAdapter(), "weights rows"),
        ("ClassRegularizerOTMapping", "needs the classes"),
        ("Corral", "no adapter 'Corral'"),
        ("CORAL(rag=1)", "arguments of the adapter"),
        (pd.DataFrame, "one of skada's adapters"),
    ],
)
def test_what_maps_no_features_is_refused(adapter, message):
    with pytest.raises(ValueError, match=message):
        ablate(mixed_sites(), strategy=SkadaStrategy(adapter=adapter), **SETTINGS)


IN_A_NEW_PROCESS = """
import pickle, sys, numpy as np, sklearn
model = pickle.loads(sys.stdin.buffer.read())
X = np.random.default_rng(0).normal(size=(40, 3))
pickle.loads(pickle.dumps(sklearn.clone(model).set_params(context=None).fit(X))).transform(X)
print(sklearn.get_config()["enable_metadata_routing"])
import skada
skada.CORAL().fit(X, np.arange(40) % 2, sample_domain=np.repeat([1, -1], 20))
"""


def test_it_changes_no_setting_and_skada_still_works_for_the_caller():
    stored = pickle.dumps(SkadaStrategy("site").fit(sites("ab")))
    command = [sys.executable, "-c", IN_A_NEW_PROCESS]
    finished = subprocess.run(command, input=stored, capture_output=True)
    assert (finished.returncode, finished.stdout.strip()) == (0, b"False"), finished.stderr


def test_a_missing_skada_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "skada", None)
    with pytest.raises(ValueError, match=r"pip install .*\[skada\]"):
        ablate(mixed_sites(), strategy="ctxnorm:SkadaStrategy", **SETTINGS)


def test_two_adapters_join_one_ablation_from_text():
    texts = [f"ctxnorm:SkadaStrategy(adapter={name})" for name in ("coral", "LinearOTMapping")]
    result = ablate(mixed_sites(), strategy=["none", *texts], folds=2, **SETTINGS)
    scores = result.table.set_index("variant")["accuracy"]
    assert min(scores["skada_coral"], scores["skada_linearotmapping"]) > scores["none"] + 0.2

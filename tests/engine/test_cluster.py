import os

import pytest
from distributed import LocalCluster

import ctxnorm
from ctxnorm.core.workers import run_on_cluster
from tests.jobs.compare.test_compare import METHODS, table


# Dask's own clean-up leaves sockets and deprecations behind.
@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::DeprecationWarning")
def test_a_lost_worker_changes_nothing_until_the_last_is_lost(tmp_path):
    def fatal_once(shared, number):
        try:
            (tmp_path / "died").touch(exist_ok=False)
        except FileExistsError:
            return shared + number
        os._exit(1)

    settings = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(host="127.0.0.1", **settings) as cluster:
        address = cluster.scheduler_address
        assert list(run_on_cluster(address, fatal_once, 10, [(1,), (2,), (3,)])) == [11, 12, 13]
        there, here = (
            ctxnorm.compare({"t": table(folds=2)}, METHODS, scheduler=each).scores
            for each in (address, None)
        )
        assert there.equals(here)
        with pytest.raises(ConnectionError, match="lost its workers"):
            list(run_on_cluster(address, os._exit, 1, [()]))

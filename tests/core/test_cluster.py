"""Apart from the other tests of workers, whose processes would have to import Dask."""

import os
import time

import dask
import pytest
from distributed import LocalCluster

import ctxnorm
from ctxnorm.core.workers import run_on_cluster
from tests.jobs.compare.test_compare import METHODS, table

# Dask's own clean-up leaves sockets and deprecations behind.
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::DeprecationWarning")


def cluster(**settings):
    return LocalCluster(
        host="127.0.0.1", n_workers=1, threads_per_worker=1, dashboard_address=None, **settings
    )


def test_a_cluster_survives_the_loss_of_the_worker_that_held_the_data(tmp_path):
    def fatal_once(shared, number):
        try:
            (tmp_path / "died").touch(exist_ok=False)
        except FileExistsError:
            return shared + number
        os._exit(1)

    with dask.config.set({"distributed.scheduler.allowed-failures": 1}), cluster() as running:
        address = running.scheduler_address
        assert list(run_on_cluster(address, fatal_once, 10, [(1,), (2,), (3,)])) == [11, 12, 13]
        with pytest.raises(ConnectionError, match="lost its workers"):
            list(run_on_cluster(address, os._exit, 1, [()]))


def test_a_cluster_whose_last_worker_is_gone_is_not_waited_for(monkeypatch):
    monkeypatch.setattr("ctxnorm.core.workers._SECONDS_TO_CONNECT", 0.3)
    with cluster(processes=False, protocol="tcp") as running:
        results = run_on_cluster(running.scheduler_address, time.sleep, 0.1, [()] * 20)
        next(results)
        running.sync(running.workers[0].close)
        with pytest.raises(ConnectionError, match="lost its workers"):
            list(results)


def test_a_cluster_gives_the_same_comparison():
    with cluster(processes=False, protocol="tcp") as running:
        there, here = (
            ctxnorm.compare({"t": table(folds=2)}, METHODS, scheduler=each).scores
            for each in (running.scheduler_address, None)
        )
    assert there.equals(here)

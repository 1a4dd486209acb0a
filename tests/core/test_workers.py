import os
import subprocess
import sys
import time
import traceback
from itertools import count
from pathlib import Path

import pytest
from joblib.parallel import LokyBackend
from sklearn import config_context, get_config

import ctxnorm
from ctxnorm.core.workers import run_in_workers


def answer(text, pause=0):
    time.sleep(pause)
    return int(text)


def then_broken(*tasks):
    yield from tasks
    raise LookupError("no further task")


@pytest.fixture(params=[1, 2])
def jobs(request):
    return request.param


def test_results_keep_the_tasks_order(jobs):
    assert list(run_in_workers(jobs, answer, [("1", 0.2), ("2",), ("3",)])) == [1, 2, 3]


def test_the_first_failure_is_raised_though_others_come_sooner(jobs):
    results = run_in_workers(jobs, answer, then_broken(("1",), ("slow", 0.2), ("3",), ("quick",)))
    assert next(results) == 1
    with pytest.raises(ValueError, match="'slow'"):
        next(results)


@pytest.mark.parametrize("n_good", range(6))
def test_a_failure_to_make_a_task_follows_the_results_before_it(jobs, n_good):
    results = run_in_workers(jobs, answer, then_broken(*[("7",)] * n_good))
    assert [next(results) for _ in range(n_good)] == [7] * n_good
    with pytest.raises(LookupError, match="no further task"):
        next(results)


def test_a_failure_ends_an_endless_supply_of_tasks(jobs):
    with pytest.raises(ValueError, match="'bad 0'"):
        list(run_in_workers(jobs, answer, ((f"bad {number}",) for number in count())))


def test_a_failure_shows_the_line_that_raised_it(jobs):
    with pytest.raises(ValueError, match="'bad'") as caught:
        list(run_in_workers(jobs, answer, [("bad",)]))
    assert "".join(traceback.format_exception(caught.value)).count("return int(text)") == 1


@pytest.mark.parametrize(("text", "error"), [("1", LookupError), ("bad", ValueError)])
def test_a_failure_kills_no_worker(monkeypatch, text, error):
    aborted = []
    monkeypatch.setattr(LokyBackend, "abort_everything", lambda self, **_: aborted.append(self))
    with pytest.raises(error):
        list(run_in_workers(2, answer, then_broken(*[(text,)] * 3)))
    assert aborted == []


def test_a_lost_worker_is_one_sentence():
    with pytest.raises(ChildProcessError, match="fewer jobs"):
        list(run_in_workers(2, os._exit, [(1,)]))


def test_tasks_are_drawn_and_run_under_the_callers_configuration(jobs):
    def both(drawn):
        return drawn, get_config()["transform_output"]

    tasks = ((get_config()["transform_output"],) for _ in range(9))
    with config_context(transform_output="pandas"):
        assert set(run_in_workers(jobs, both, tasks)) == {("pandas", "pandas")}
    assert list(run_in_workers(jobs, both, [("",)])) == [("", "default")]


def test_workers_end_when_their_parent_is_killed():
    code = (
        "import time, psutil\n"
        "from ctxnorm.core.workers import run_in_workers\n"
        "for _ in run_in_workers(2, time.sleep, [(0,), (60,), (60,)]):\n"
        "    print(*[each.pid for each in psutil.Process().children()], flush=True)\n"
        "    psutil.Process().kill()"
    )
    path = {"PYTHONPATH": str(Path(ctxnorm.__file__).parents[1])}
    # The output ends only when every process that inherited it has ended.
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | path, capture_output=True, timeout=50
    )
    assert len(done.stdout.split()) >= 2

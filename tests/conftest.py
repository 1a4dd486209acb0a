import sys
from typing import NamedTuple

import pytest

from ctxnorm.cli import main


class Finished(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Run a ctxnorm command line in a scratch folder. Further arguments are not split."""
    monkeypatch.chdir(tmp_path)

    def run(line, *more):
        monkeypatch.setattr(sys, "argv", ["ctxnorm", *line.split(), *map(str, more)])
        with pytest.raises(SystemExit) as stop:
            main()
        return Finished(stop.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def quick_auto(monkeypatch):
    """A smaller search, for tests that are not about what auto finds."""
    monkeypatch.setattr("ctxnorm.auto.candidates.USUAL_LEARNERS", ("lda",))
    monkeypatch.setattr("ctxnorm.auto.constants.FOLDS", 2)
    monkeypatch.setattr("ctxnorm.auto.constants.MOST_CONTEXTS_TO_LEAVE_OUT_SINGLY", 3)
    monkeypatch.setattr("ctxnorm.auto.constants.TREE_ERRORS", 0)
    shares = "ctxnorm.strategies.adjusting.class_shares"
    monkeypatch.setattr(f"{shares}._MOST_ROUNDS", 30)
    monkeypatch.setattr(f"{shares}.matching_factors.__defaults__", (30,))
    monkeypatch.setattr("ctxnorm.strategies.adjusting.class_shifts._MATCHING_STEPS", 10)


@pytest.fixture
def without_figures(monkeypatch):
    """Save an ablation's folder with a bare page: the figures take nearly all of a save's time."""
    monkeypatch.setattr(
        "ctxnorm.report.page.page_files", lambda found, _: {"report.html": found.verdict.encode()}
    )

import pytest

from ctxnorm.jobs.audit import prediction


@pytest.fixture(autouse=True)
def few_trees(monkeypatch):
    """Growing trees is most of an audit's time."""
    monkeypatch.setattr(prediction, "_TREES", 4)

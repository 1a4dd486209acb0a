"""What an estimator says of itself while it answers, from which a report takes its notes.

A statement is made when it comes true, so it also gets out of a pipeline or a parameter search.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

USES_NEW_ROWS = "uses the unlabelled test rows of new contexts"
USES_ALL_ROWS = "uses the unlabelled test rows of every context"
ASSUMES_MIX = "assumes that every context holds the training mix of classes"
WEIGHS_MIX = "trusts the training mix of classes in contexts whose rows seem to allow it"

_heard: ContextVar[set[str] | None] = ContextVar("heard", default=None)


def disclose(statement: str) -> None:
    if (heard := _heard.get()) is not None:
        heard.add(statement)


@contextmanager
def disclosures() -> Iterator[set[str]]:
    """The statements that are made inside the block. They reach no outer block."""
    heard: set[str] = set()
    token = _heard.set(heard)
    try:
        yield heard
    finally:
        _heard.reset(token)

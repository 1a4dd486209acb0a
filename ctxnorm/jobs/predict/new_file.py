"""The file to classify: the columns that training used, and the file again with its answers."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ctxnorm.core.messages import Stages, listed, nearest_names, warn
from ctxnorm.core.names import all_matching_names, folded
from ctxnorm.core.roles import Problem
from ctxnorm.core.text_columns import text_columns
from ctxnorm.jobs.correct.job import check_room, refuse_gaps, write_like
from ctxnorm.statistics.measures import Answers
from ctxnorm.tables.cells import is_number, is_string, matches, tidy
from ctxnorm.tables.formats import output_format
from ctxnorm.tables.reading import NamedColumns, Reading
from ctxnorm.tables.survey import CODE
from ctxnorm.tables.table import Table


class NewFile:
    """`inputs` has training's names for the columns, and is indexed by line."""

    def __init__(
        self, path: Path, out: Path, reading: Reading, problem: Problem, progress: Stages
    ) -> None:
        self._path, self._out, self._reading, roles = path, out, reading, problem.roles
        labels = [*roles.carried, *text_columns(problem.frame, roles.features)]
        named = NamedColumns(labels, only=roles.features)
        self._table = table = Table(path, reading, named, progress=progress, keeps_all=True)
        self._chunks = list(table.chunks())
        names = _own_names([*roles.features, *roles.carried], table)
        self._features = {names[name] for name in roles.features}
        lines = np.concatenate([chunk.lines for chunk in self._chunks])
        self.inputs = table.frame()[list(names.values())].set_axis(list(names), axis=1)
        self.inputs.index = pd.Index(lines)
        for name in roles.carried:
            refuse_gaps(
                table, self.inputs[name], "context" if name in roles.context else "covariate"
            )
        self.has_target = folded(roles.target) in map(folded, table.header)
        self._classes = _as_in_training(problem)
        self.added = _free_names(np.asarray(problem.classes), list(table.header))
        check_room(table, out, reading, len(self.added))

    def write(self, answers: Answers) -> None:
        chunks = self._columns(answers)
        write_like(self._table, self._path, self._out, self._reading, chunks, self.added)

    def _columns(self, answers: Answers) -> Iterator[list[Any]]:
        table, is_text = self._table, output_format(self._out) in ("csv", "tsv")
        numbers = set() if is_text else set(filter(self._is_measured, self._features))
        start = 0
        for chunk in self._chunks:
            own = answers.take(start + np.arange(len(chunk.lines)))
            start += len(chunk.lines)
            kept = (
                table.column(chunk, name)
                if name in numbers
                else table.unchanged(chunk, name, is_text=is_text)
                for name in table.header
            )
            yield [*kept, self._classes.take(own.predicted), own.scores]

    def _is_measured(self, name: str) -> bool:
        """Whether a feature's text may become numbers, which an id such as 007 may not."""
        cells = [chunk.stored[self._table.positions[name]] for chunk in self._chunks]
        return (
            is_number(self._table.types[name].dtype)
            and is_string(cells[0].type)
            and not any(matches(tidy(part), CODE).any() for part in cells)
        )


def _own_names(needed: list[str], table: Table) -> dict[str, str]:
    """The file's spelling of each column of training."""
    exact, names = set(needed), {}
    for name, found in all_matching_names(needed, table.types).items():
        # Neither is a column's name a pattern, nor may 'T' stand in for 't' if training has both.
        alike = [own for own in found if folded(own) == folded(name)]
        names[name] = [own for own in alike if own == name or own not in exact]
        if len(names[name]) > 1:
            raise ValueError(f"The column {name!r} could be any of {listed(names[name])}.")
    if absent := [name for name in needed if not names[name]]:
        spare = [name for name in table.types if name not in exact]
        hint = f" ({nearest_names(absent[0], spare)})" if spare else ""
        raise ValueError(
            f"There is no column {listed(absent)}, which training uses{hint}: add it or, if it "
            "is a feature, leave it out with --ignore."
        )
    return {name: own for name, [own] in names.items()}


def _as_in_training(problem: Problem) -> pa.Array:
    """The classes, with fractions as numbers again, so that they get the file's decimal mark."""
    classes = np.asarray(problem.classes)
    is_fractional = classes.dtype.kind == "U" and problem.frame[problem.roles.target].dtype == float
    return pa.array((classes.astype(float) if is_fractional else classes).tolist())


def _free_names(classes: np.ndarray, header: list[str]) -> list[str]:
    """The names of the answers' columns, all with one number if the file has any of them."""
    usual = ["predicted", *(f"probability_{label}" for label in classes)]
    taken = set(map(folded, header))
    if not (clashing := [name for name in usual if folded(name) in taken]):
        return usual
    numbered = ([f"{name}_{number}" for name in usual] for number in count(2))
    names = next(each for each in numbered if taken.isdisjoint(map(folded, each)))
    warn(f"Column {listed(clashing)} is there already, so the classes are put in {names[0]!r}.")
    return names

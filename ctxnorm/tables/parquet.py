"""A Parquet file, or a folder of them, as grids of typed columns."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctxnorm.tables.cells import TEXT, CellGrid, are_among, are_gaps, is_string, tidy
from ctxnorm.tables.formats import block_rows
from ctxnorm.tables.header import check_names
from ctxnorm.tables.reading import NamedColumns, Reading

# Each column of a block has a fixed cost here, so a wide table needs more rows at a time.
_FEWEST_ROWS = 256


class ParquetFile:
    """pandas' index gives the first columns, which are `row_names`."""

    unit = "row"
    sep: str | None = None

    def __init__(self, path: Path, reading: Reading, named: NamedColumns) -> None:
        self._path, self._reading = path, reading
        with _opened(path) as data:
            schema, n_rows = data.schema, data.count_rows()
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        # pandas notes an index of evenly spaced numbers, and stores no column for it.
        self._ranges = [
            each
            for each in index
            if isinstance(each, dict)
            and (each["name"] is not None or (each["start"], each["step"]) != (0, 1))
            and path.is_file()
            # A tool that filters the rows may leave the note as it was.
            and len(range(each["start"], each["stop"], each["step"])) == n_rows
        ]
        stored = [name for name in index if name in schema.names]
        self._kept = [*stored, *(name for name in schema.names if name not in stored)]
        names = [str(each["name"] or "") for each in self._ranges] + self._kept
        self.names = [re.sub(r"^__index_level_\d+__$", "", name).strip() for name in names]
        self.row_names = range(len(self._ranges) + len(stored))
        check_names(self.names, repr(path.name))

    @staticmethod
    def size(path: Path) -> int:
        with _opened(path) as data:
            stored = sum(
                group.total_byte_size for part in data.get_fragments() for group in part.row_groups
            )
            # Repeated values are stored once, but each takes its place in memory.
            return int(max(stored, 8 * data.count_rows() * len(data.schema)))

    def grids(self) -> Iterator[CellGrid]:
        done, n_rows = 0, max(block_rows(len(self.names)), _FEWEST_ROWS)
        own_na, not_na = self._reading.own_na(self._kept), self._reading.not_na
        na = [[*self._reading.na, *own_na.get(at, ())] for at in range(len(self._kept))]
        with _opened(self._path) as data:
            for batch in data.to_batches(
                self._kept, batch_size=n_rows, batch_readahead=1, fragment_readahead=1
            ):
                rows = np.arange(len(batch)) + done
                index = [pa.array(each["start"] + each["step"] * rows) for each in self._ranges]
                yield CellGrid(
                    rows + 1,
                    [*index, *map(partial(_plain, not_na=not_na), batch.columns, na)],
                    [1] * len(self.names),
                )
                done += len(batch)


def _plain(column: pa.Array, na: Sequence[str], not_na: Sequence[str]) -> pa.Array:
    kind = column.type
    if pa.types.is_dictionary(kind) and is_string(kind.value_type):
        # Categories stay categories, in their order, but under the rules for text.
        words = tidy(column.dictionary)
        is_gap = are_gaps(words, na) & ~are_among(words, not_na)
        kept = pc.unique(words.filter(~is_gap))
        codes = pc.index_in(words, kept).take(column.indices)
        return pa.DictionaryArray.from_arrays(codes, kept, ordered=kind.ordered)
    if getattr(kind, "extension_name", "") in ("pandas.period", "pandas.interval"):
        values = kind.to_pandas_dtype().__from_arrow__(column)
        return pa.array(np.asarray(values.astype(str), dtype=object), TEXT, mask=values.isna())
    # Few of Arrow's functions take views.
    return column.cast(TEXT) if pa.types.is_string_view(kind) else column


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    # The first registers pandas' own types, without which a period is read as a bare number.
    import pandas.core.arrays.arrow.extension_types  # noqa: F401
    from pyarrow import dataset

    try:
        yield _folder(path) if path.is_dir() else dataset.dataset(path, format="parquet")
    except (pa.ArrowException, OSError) as error:
        cause = str(error).partition("\n")[0].rpartition("': ")[2].partition(". ")[0]
        raise ValueError(f"{path.name!r} is damaged or not a Parquet file ({cause}).") from None


def _folder(path: Path) -> Any:
    """The files as one table that loses nothing, where Arrow would go by the first."""
    from pyarrow import dataset

    files = dataset.dataset(path, format="parquet", partitioning="hive")
    # Folders named site=01 and site=1 are two sites, so their values are text like a CSV's.
    keys = dict.fromkeys(
        unquote(part.partition("=")[0])
        for file in files.files
        for part in Path(os.path.relpath(file, path)).parent.parts
        if "=" in part
    )
    schemas = [part.physical_schema for part in files.get_fragments()]
    types: dict[str, list[pa.DataType]] = {}
    for field in chain.from_iterable(schemas):
        types.setdefault(field.name, []).append(field.type)
    partitions = pa.schema(dict.fromkeys(keys, pa.string()))
    columns = {name: _widest(own) for name, own in types.items()} | dict.fromkeys(keys, pa.string())
    return dataset.dataset(
        path,
        pa.schema(columns, schemas[0].metadata),
        format="parquet",
        partitioning=dataset.partitioning(partitions, flavor="hive"),
    )


def _widest(types: list[pa.DataType]) -> pa.DataType:
    """A type that holds the values of them all. Text holds any."""
    schemas = [pa.schema({"column": kind}) for kind in dict.fromkeys(types)]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except (pa.ArrowTypeError, pa.ArrowInvalid):
        return TEXT

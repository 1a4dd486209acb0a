"""The findings as CSV files and run.json, and back again unchanged."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ctxnorm.jobs.ablate.findings import FORMAT_VERSION, Findings

RUN_FILE = "run.json"
TABLE_FILES = {
    "table": "table.csv",
    "tests": "tests.csv",
    "effects": "effects.csv",
    "verdicts": "verdicts.csv",
    "weights": "weights.csv",
    "profiles": "profiles.csv",
    "predictions": "predictions.csv.gz",
}

_CLASS_COLUMNS = ("true", "predicted")
# What a spreadsheet would run; and the guard itself, so that taking one off is never ambiguous.
_NEEDS_GUARD = re.compile(r"['\t\r\n]|\s*[=+\-@]")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?(e[+-]?[0-9]+)?")
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')
_ROWS_AT_ONCE = 100_000
_DAMAGE = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    EOFError,
    zlib.error,
    gzip.BadGzipFile,
)


def stored_files(findings: Findings, *, beside: Iterable[str]) -> dict[str, bytes]:
    """The tables, and a run.json that lists them and the files `beside` them as ours."""
    frames = {name: getattr(findings, attribute) for attribute, name in TABLE_FILES.items()}
    return table_files(frames, findings.run, beside=beside)


def table_files(
    frames: Mapping[str, pd.DataFrame], run: dict[str, Any], *, beside: Iterable[str]
) -> dict[str, bytes]:
    """The same for any tables, by the names of their files."""
    files, layouts = {}, {}
    for name, frame in frames.items():
        chunks = _csv(frame)
        files[name] = _gzipped(chunks) if name.endswith(".gz") else b"".join(chunks)
        layouts[name] = _layout(frame)
    record = run | {"tables": layouts}
    return files | {RUN_FILE: run_file(record, [*files, *beside, RUN_FILE])}


def run_file(record: Mapping[str, Any], names: Iterable[str]) -> bytes:
    text = json.dumps({**record, "files": sorted(set(names))}, indent=1, ensure_ascii=False)
    # A file name in the command may hold a lone surrogate, which this writes as JSON's own escape.
    return f"{text}\n".encode(errors="backslashreplace")


def read_record(folder: Path) -> dict[str, Any]:
    """run.json as it is stored: the run, its "files", and the layout of its "tables"."""
    if not folder.is_dir():
        raise ValueError(f"There is no result folder at {str(folder)!r}.")
    with _reading(folder, RUN_FILE) as path:
        record: dict[str, Any] = json.loads(path.read_bytes())
        is_newer = record["format_version"] > FORMAT_VERSION
        if not is_newer and not (isinstance(record["files"], list) and record["tables"]):
            raise ValueError("it does not list the result's files")
    if is_newer:
        raise ValueError(
            f"The result in {str(folder)!r} has format {record['format_version']}, and this "
            f"version of ctxnorm reads format {FORMAT_VERSION}: upgrade it."
        )
    return record


def read_findings(folder: Path) -> Findings:
    """The findings that were saved in a folder."""
    run = read_record(folder)
    if kind := {"audit": "an audit", "comparison": "a comparison"}.get(str(run.get("kind"))):
        raise ValueError(
            f"{str(folder)!r} holds {kind}, not an ablation: open its report.html, or run the "
            f"{kind.split()[1]} again to draw it anew."
        )
    with _reading(folder, RUN_FILE):
        _check_run(run)
        layouts = {name: run["tables"][name] for name in TABLE_FILES.values()}
    del run["files"], run["tables"]
    frames = {}
    for attribute, name in TABLE_FILES.items():
        with _reading(folder, name) as path:
            frames[attribute] = _read_table(path, layouts[name], run["data"]["classes"])
    return Findings(**frames, run=run)


def _layout(frame: pd.DataFrame) -> dict[str, Any]:
    """What CSV does not keep, and the row count, which shows a file that was cut short."""
    columns = {
        name: dtype.categories.tolist() if isinstance(dtype, pd.CategoricalDtype) else str(dtype)
        for name, dtype in frame.dtypes.items()
    }
    return {"rows": len(frame), "columns": columns}


def _csv(frame: pd.DataFrame) -> Iterator[bytes]:
    """Each distinct value is formatted once, which on predictions is far faster than to_csv."""
    yield f"{','.join(map(_cell, frame.columns))}\n".encode()
    columns = []
    for name in frame.columns:
        codes, values = pd.factorize(frame[name])
        # A missing value has the code -1, and so takes the last cell.
        columns.append((np.array([*map(_cell, values.tolist()), ""], dtype=object), codes))
    for start in range(0, len(frame), _ROWS_AT_ONCE):
        block = [cells[codes[start : start + _ROWS_AT_ONCE]].tolist() for cells, codes in columns]
        yield ("\n".join(map(",".join, zip(*block, strict=True))) + "\n").encode()


def _cell(value: Any) -> str:
    if not isinstance(value, str):
        return str(value).removesuffix(".0")
    if _NEEDS_GUARD.match(value) and not _NEGATIVE_NUMBER.fullmatch(value):
        value = f"'{value}"
    return '"' + value.replace('"', '""') + '"' if _NEEDS_QUOTES.search(value) else value


def _gzipped(chunks: Iterable[bytes]) -> bytes:
    buffer = io.BytesIO()
    with (
        gzip.GzipFile(fileobj=buffer, mode="wb", compresslevel=6, mtime=0) as file,
        ThreadPoolExecutor(1) as pool,
    ):
        # The one thread compresses, in order, while this one formats.
        list(pool.map(file.write, chunks))
    return buffer.getvalue()


@contextmanager
def _reading(folder: Path, name: str) -> Iterator[Path]:
    """The path of a stored file, with whatever goes wrong in reading it told as one sentence."""
    if not (folder / name).is_file():
        raise ValueError(f"{str(folder)!r} is not a whole result folder: it has no {name}.")
    try:
        yield folder / name
    except _DAMAGE as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise ValueError(
            f"{name} in {str(folder)!r} is damaged, or was not written by ctxnorm: "
            f"{' '.join(reason.split()).rstrip('.')}."
        ) from error


def _check_run(run: dict[str, Any]) -> None:
    """Fail on what a report would miss."""
    needed = {
        "options": ("scoring", "group", "holdout_contexts"),
        "data": ("classes", "target", "context", "rows", "n_contexts", "features", "sha256"),
        "design": ("tests", "verdict_test", "n_splits"),
        "versions": (),
        "notes": (),
        "warnings": (),
    }
    if run["format_version"] > 1:
        needed["answer"] = ("text",)
    for part, keys in needed.items():
        if not isinstance(run[part], dict | list):
            raise KeyError(part)
        for key in keys:
            if key not in run[part]:
                raise KeyError(key)


def _read_table(path: Path, layout: dict[str, Any], classes: list[Any]) -> pd.DataFrame:
    kinds = layout["columns"]
    # Everything is read as text, so that the reader guesses at nothing.
    frame = pd.read_csv(path, dtype=object, na_filter=False)
    if list(frame.columns) != list(kinds):
        raise ValueError(f"its columns should be {', '.join(kinds)}")
    if len(frame) != layout["rows"]:
        raise ValueError(f"it has {len(frame)} rows, and should have {layout['rows']}")
    for name, kind in kinds.items():
        codes, cells = pd.factorize(frame[name], use_na_sentinel=False)
        texts = [cell.removeprefix("'") for cell in cells]
        if name in _CLASS_COLUMNS and classes:
            values = pd.Series(classes).take(_positions(texts, classes))
        elif isinstance(kind, list):
            values = pd.Series(pd.Categorical.from_codes(_positions(texts, kind), kind))
        elif kind.startswith("float"):
            values = pd.Series([float(text or "nan") for text in texts], dtype=kind)
        elif kind.startswith("int"):
            values = pd.Series([int(text) for text in texts], dtype=kind)
        elif kind == "bool":
            values = pd.Series([text == "True" for text in texts], dtype=kind)
        else:
            values = pd.Series(texts, dtype=kind)
        frame[name] = values.take(codes).set_axis(frame.index)
    return frame


def _positions(texts: list[str], labels: list[Any]) -> np.ndarray:
    positions = {str(label): at for at, label in enumerate(labels)}
    if unknown := [text for text in texts if text not in positions]:
        raise ValueError(f"the label {unknown[0]!r} is not in {RUN_FILE}")
    return np.array([positions[text] for text in texts], dtype=np.intp)

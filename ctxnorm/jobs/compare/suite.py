"""The entries of a comparison, from Python or a suite file, and the check of their keys."""

import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from ctxnorm.auto.classifier import AutoContextClassifier
from ctxnorm.core.columns import as_list
from ctxnorm.core.messages import listed, nearest_names
from ctxnorm.engine.methods import PART_KEYS, SETTING_KEYS, Method, SettingError, blaming_key
from ctxnorm.engine.options import Options
from ctxnorm.statistics.scorers import check_scoring
from ctxnorm.tables import Reading

READING_KEYS = tuple(field.name for field in fields(Reading))
SOURCE_KEYS = ("file", "dataset", "frame")
# On a table, the settings of a method hold for every method that does not set them.
OPTION_KEYS = tuple(field.name for field in fields(Options) if field.name not in PART_KEYS)
_KEYS = {
    "table": (*SOURCE_KEYS, *OPTION_KEYS, "train", "skew", *READING_KEYS),
    "method": (*PART_KEYS, *SETTING_KEYS),
}
_TEXTS = ("file", "dataset", "samples", "sep", "decimal", "encoding", "sheet")
_SWITCHES = {f.name for f in (*fields(Options), *fields(Reading)) if isinstance(f.default, bool)}


@dataclass(frozen=True)
class Entry:
    """One [[table]] or [[method]]."""

    kind: str
    name: str
    keys: dict[str, Any]
    #: Where the files that it names are looked for.
    folder: Path = Path()

    def given(self, keys: tuple[str, ...]) -> dict[str, Any]:
        return {key: value for key, value in self.keys.items() if key in keys}

    def keys_in(self, cause: Any, suspects: Iterable[str]) -> list[str]:
        """Those of the suspects that this entry has, and that a message speaks of."""
        words = re.sub(r"(?<!\w)'[^']*'", "", str(cause)).casefold()
        own = [key for key in suspects if key in self.keys]
        return [key for key in own if re.search(rf"\b{key.removesuffix('s')}s?\b", words)]

    def mistake(self, key: str | tuple[str, ...], cause: Any) -> ValueError:
        """Of several keys, it names those that the cause speaks of, or else all that are given."""
        keys = [key] if isinstance(key, str) else self.keys_in(cause, key) or [*self.given(key)]
        named = f", key {' or '.join(map(repr, keys))}" if keys else ""
        return SuiteError(f"In the {self.kind} {self.name!r}{named}: {cause}")

    @contextmanager
    def checking(self, key: str | tuple[str, ...]) -> Iterator[None]:
        """Name this entry and key in whatever goes wrong."""
        try:
            with blaming_key(key):
                yield
        except SuiteError:
            raise
        except SettingError as error:
            raise self.mistake(error.key, error) from error

    def method(self) -> Method:
        """What a [[method]] describes."""
        with self.checking(PART_KEYS):
            return Method.load(self.keys, AutoContextClassifier, self.folder)


class SuiteError(SettingError):
    """A mistake that names its entry."""


class Suite(NamedTuple):
    tables: list[Entry]
    methods: list[Entry]
    baseline: str | None

    def scored_by(self, scoring: Any) -> "Suite":
        """With these measures on every table, in place of its own."""
        tables = [replace(table, keys=table.keys | {"scoring": scoring}) for table in self.tables]
        for table in tables:
            _check_keys(table)
        return self._replace(tables=tables)


def read_suite(path: Path, data: Path | None = None) -> Suite:
    """Plug-ins are looked for beside the suite, and so are the tables, unless `data` is given."""
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"{path.name!r} is not a TOML file in UTF-8: {error}.") from None
    tables, methods, baseline = (content.pop(key, None) for key in ("table", "method", "baseline"))
    for kind, given in (("table", tables), ("method", methods)):
        if not isinstance(given, list):
            near = [key for key in content if key.casefold().startswith(kind)]
            raise ValueError(
                f"{path.name!r} needs a line [[{kind}]] above each {kind}"
                + (f", not {listed(near)}." if near else ".")
            )
    shared = [key for key in _KEYS["table"] if key not in SOURCE_KEYS]
    for key in content:
        if key not in shared:
            raise ValueError(f"{path.name!r} has no key {key!r}; {nearest_names(key, shared)}.")
    tables = [content | each if isinstance(each, dict) else each for each in tables]
    return Suite(
        entries("table", tables, data or path.parent),
        entries("method", methods, path.parent),
        baseline,
    )


def entries(kind: str, given: Any, folder: Path = Path()) -> list[Entry]:
    """From a list of dicts with a name, or a dict by name. A method may be just a classifier."""
    if isinstance(given, Mapping):
        given = [_named(kind, name, each) for name, each in given.items()]
    if not isinstance(given, list | tuple) or not given:
        raise ValueError(f"Give the {kind}s as a dict by name, or as a list of dicts.")
    found: dict[str, Entry] = {}
    for number, each in enumerate(given, start=1):
        name = each.get("name") if isinstance(each, Mapping) else None
        if not isinstance(name, str) or not name.strip():
            raise ValueError(f"The {kind} number {number} needs the key 'name', with some text.")
        keys = {key: value for key, value in each.items() if key != "name"}
        entry = Entry(kind, name, keys, folder)
        if name in found:
            raise entry.mistake("name", f"Another {kind} has that name.")
        _check_keys(entry)
        found[name] = entry
    return list(found.values())


def _named(kind: str, name: Any, given: Any) -> dict[str, Any]:
    if isinstance(given, Mapping):
        return {**given, "name": name}
    return {"name": name, "classifier" if kind == "method" else "frame": given}


def _check_keys(entry: Entry) -> None:
    other = "method" if entry.kind == "table" else "table"
    for key, value in entry.keys.items():
        if key not in _KEYS[entry.kind]:
            if key in _KEYS[other]:
                raise entry.mistake(key, f"It belongs to a {other}.")
            nearest = nearest_names(key, _KEYS[entry.kind])
            raise entry.mistake(key, f"There is no such key; {nearest}.")
        if key in _SWITCHES and not isinstance(value, bool):
            raise entry.mistake(key, f"It must be true or false; got {value!r}.")
        if key in _TEXTS and not isinstance(value, str | PathLike | None):
            raise entry.mistake(key, f"It must be one text in quotes; got {value!r}.")
        if key == "na" and not all(isinstance(text, str) for text in as_list(value)):
            raise entry.mistake(key, f"It must be texts in quotes; got {value!r}.")
        if key == "train" and not (isinstance(value, Mapping) and value):
            raise entry.mistake(key, "It names a column and its values, as in {batch = [1, 2]}.")
        with entry.checking(key):
            if key in READING_KEYS:
                Reading(**{key: value})
            elif key == "scoring":
                for scoring in as_list(value) or [value]:
                    check_scoring(scoring)
            elif key in OPTION_KEYS and key != "drop_baseline":
                replace(Options(target=None, context=None), **{key: value})
    if entry.kind == "table":
        for key in ("target", "context"):
            if key not in entry.keys:
                raise entry.mistake(key, "It is missing.")
        if len(entry.given(SOURCE_KEYS)) != 1:
            raise entry.mistake("file", f"Give exactly one of {listed(SOURCE_KEYS)}.")

"""A name for a piece of work that changes whenever its result could."""

import hashlib
import io
import pickle
import sys
import sysconfig
import uuid
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import pandas as pd

import ctxnorm
from ctxnorm.strategies.plugin_files import plugin_sources

_INSTALLED = tuple(sysconfig.get_paths()[kind] for kind in ("stdlib", "purelib", "platlib"))


def digest(*parts: bytes | str) -> str:
    hashes = (hashlib.sha256(p.encode() if isinstance(p, str) else p).digest() for p in parts)
    return hashlib.sha256(b"".join(hashes)).hexdigest()


def of_libraries() -> str:
    """Our own source, and the version of everything installed."""
    sources = sorted(Path(ctxnorm.__file__).parent.rglob("*.py"))
    # Their names hold the versions, and are read far sooner than their contents.
    versions = sorted({info.name for path in sys.path for info in Path(path).glob("*.dist-info")})
    return digest(sys.version, *versions, *(path.read_bytes() for path in sources))


def of_frame(frame: pd.DataFrame) -> str:
    rows = pd.util.hash_pandas_object(frame, index=False).to_numpy()
    return digest(repr([(name, repr(kind)) for name, kind in frame.dtypes.items()]), rows.tobytes())


def of_objects(*objects: Any) -> str:
    """Their state, and the source of the user's own classes and functions among them.

    What cannot be told apart from its next version, such as a class from a notebook, gets a new
    fingerprint every time, and so is never reused.
    """
    stream = io.BytesIO()
    try:
        _SourcePickler(stream).dump(objects)
    except Exception:
        return uuid.uuid4().hex
    return digest(stream.getvalue())


class _SourcePickler(pickle.Pickler):
    def persistent_id(self, value: Any) -> str | None:
        if isinstance(value, str):
            # Whether two equal texts are one object must not matter.
            return value
        if not isinstance(value, type | FunctionType):
            return None
        module = value.__module__
        sources = list(_own_sources(module, set()))
        if module == "__main__" or "<" in value.__qualname__:
            raise pickle.PicklingError("Its file does not say all that it depends on.")
        is_plugin = plugin_sources(module) is not None
        return digest(
            module.partition(".")[2] if is_plugin else module, value.__qualname__, *sources
        )


def _own_sources(name: str, seen: set[str]) -> Iterator[bytes]:
    """The source of a module that is not installed, and of all such that it draws on."""
    if name in seen or name.partition(".")[0] == "ctxnorm":
        return
    seen.add(name)
    module = sys.modules[name]
    file = getattr(module, "__file__", None)
    if (sources := plugin_sources(name)) is not None:
        yield from sources
    elif file is None or file.startswith(_INSTALLED):
        return
    else:
        yield Path(file).read_bytes()
        # Its neighbours too: a constant that it imports does not say where it came from.
        yield from (path.read_bytes() for path in sorted(Path(file).parent.glob("*.py")))
    for value in list(vars(module).values()):
        is_module = isinstance(value, ModuleType)
        used = value.__name__ if is_module else getattr(value, "__module__", None)
        if isinstance(used, str) and used in sys.modules:
            yield from _own_sources(used, seen)

"""Writing a file so that it appears whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ctxnorm.core.messages import blaming


@contextmanager
def staged(out: Path) -> Iterator[Path]:
    """Yield a path to write to. It takes the place of `out` if the block ends well."""
    target = out.resolve()
    # A folder, because a temporary file would not get the user's usual permissions.
    with blaming(out), tempfile.TemporaryDirectory(prefix=".ctxnorm-", dir=target.parent) as folder:
        yield (partial := Path(folder, out.name))
        with partial.open("rb+") as file:
            # Some file systems report a full disk only here.
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, partial)
        os.replace(partial, target)


def check_writable(out: Path, *, source: Path) -> None:
    """Raise a ValueError if a file could not be written here."""
    folder = out.resolve().parent
    if out.resolve() == source.resolve() or (
        out.exists() and source.exists() and out.samefile(source)
    ):
        problem = "it is the input file"
    elif out.exists() and not out.is_file():
        problem = "it is not a regular file"
    elif not folder.is_dir():
        problem = f"there is no folder {str(out.parent)!r}"
    elif not os.access(folder, os.W_OK | os.X_OK) or (out.exists() and not os.access(out, os.W_OK)):
        problem = "it is not writable"
    else:
        return
    raise ValueError(f"Cannot write to {str(out)!r}: {problem}.")

"""Writing a result folder: whole or not at all, and never over a file that is not ours."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from types import MappingProxyType

from ctxnorm.core.messages import blaming, listed
from ctxnorm.jobs.ablate.findings import Findings
from ctxnorm.report.markup import as_latex, as_markdown
from ctxnorm.report.stored import (
    RUN_FILE,
    TABLE_FILES,
    read_findings,
    read_record,
    run_file,
    stored_files,
)

# Named here, so that checking a folder does not wait for Matplotlib to load.
_FIGURES = (
    "verdicts",
    "accuracy",
    "effects",
    "contexts",
    "roc",
    "confusion",
    "predicted",
    "weights",
    "profiles",
)
_DRAWN = {"report.html", "table.md", "table.tex"} | {
    f"{name}.{suffix}" for name in _FIGURES for suffix in ("png", "pdf")
}
_NAMES = {RUN_FILE, *TABLE_FILES.values(), *_DRAWN}
# No separator, drive or leading dot, so it cannot lead out of the folder.
_PLAIN_NAME = re.compile(r"\w[\w.+ -]*")


def check_folder(folder: Path, *, extra: Iterable[str] = ()) -> None:
    """Raise a ValueError if a result, with `extra` files of those names, could not be saved here.

    It changes nothing.
    """
    check_names(folder, {*_NAMES, *extra})


def check_names(folder: Path, names: Iterable[str]) -> None:
    """The same for any kind of result, with files of these names."""
    _check_writable(folder)
    _check_free(folder, names)


def write_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    """Put these files, with the run.json that lists them, in place of an earlier result."""
    _replace(folder, old=_check_free(folder, files), new=files)


def save_folder(
    findings: Findings,
    folder: Path,
    *,
    extra: Mapping[str, bytes] = MappingProxyType({}),
    jobs: int = 1,
) -> Path:
    """Write the findings, their report and any `extra` files in place of an earlier result.

    More `jobs` for the figures pay only if their processes are already running.
    """
    if bad := [name for name in extra if name.lower() in _NAMES or not _PLAIN_NAME.fullmatch(name)]:
        raise ValueError(f"An extra file needs a plain name of its own; got {listed(bad)}.")
    _check_writable(folder)
    files = {**_drawn_files(findings, jobs), **extra}
    files |= stored_files(findings, beside=files)
    write_folder(folder, files)
    return folder


def redraw_folder(folder: Path) -> Path:
    """Draw the page, figures, Markdown and LaTeX again from the stored files."""
    findings, record = read_findings(folder), read_record(folder)
    _check_writable(folder)
    files = _drawn_files(findings)
    old = _check_free(folder, files) & _DRAWN
    names = (_listed_files(folder) - _DRAWN) | set(files)
    if names != _listed_files(folder):
        old.add(RUN_FILE)
        files[RUN_FILE] = run_file(record, names)
    _replace(folder, old=old, new=files)
    return folder


def _drawn_files(findings: Findings, jobs: int = 1) -> dict[str, bytes]:
    from ctxnorm.report.page import page_files

    return page_files(findings, jobs) | {
        "table.md": as_markdown(findings).encode(),
        "table.tex": as_latex(findings).encode(),
    }


def _check_writable(folder: Path) -> None:
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    refusal = f"Cannot write results to {str(folder)!r}"
    subject = "it" if nearest == folder else repr(str(nearest))
    if not os.path.isdir(nearest):
        raise ValueError(f"{refusal}: {subject} is a file, not a folder.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise ValueError(f"{refusal}: {subject} is not writable.")


def _listed_files(folder: Path) -> set[str]:
    try:
        names = read_record(folder)["files"]
    except ValueError:
        return set()
    return {name for name in names if isinstance(name, str) and _PLAIN_NAME.fullmatch(name)}


def _check_free(folder: Path, names: Iterable[str]) -> set[str]:
    """Refuse if one of the names is taken by a file that is not ours. Return those that are."""
    ours = {
        name
        for name in _listed_files(folder)
        if os.path.isfile(folder / name) and not os.path.islink(folder / name)
    }
    if taken := sorted(name for name in set(names) - ours if os.path.lexists(folder / name)):
        raise ValueError(
            f"Writing to {str(folder)!r} would overwrite {listed(taken)}, which no readable "
            f"{RUN_FILE} there lists as part of a result: choose another folder."
        )
    return ours


def _replace(folder: Path, *, old: set[str], new: Mapping[str, bytes]) -> None:
    """run.json leaves first and arrives last, so that no mixture ever reads as a result."""
    with _created(folder), blaming(folder):
        stage = Path(tempfile.mkdtemp(prefix=".ctxnorm-", dir=folder))
        moves = [
            (folder / name, stage / f"old-{name}")
            for name in sorted(old, key=lambda name: name != RUN_FILE)
        ] + [
            (stage / f"new-{name}", folder / name)
            for name in sorted(new, key=lambda name: name == RUN_FILE)
        ]
        begun = []
        try:
            for name, content in new.items():
                with blaming(folder / name):
                    _write(stage / f"new-{name}", content)
            for source, target in moves:
                begun.append((source, target))
                with blaming(source if source.parent == folder else target):
                    os.replace(source, target)
        except BaseException:
            # Should this fail too, the stage stays, and the old files in it.
            for source, target in reversed(begun):
                if not os.path.lexists(source) and os.path.lexists(target):
                    os.replace(target, source)
            shutil.rmtree(stage, ignore_errors=True)
            raise
        shutil.rmtree(stage, ignore_errors=True)


@contextmanager
def _created(folder: Path) -> Iterator[None]:
    """Make the folder and its parents, and remove those that were new if the block fails."""
    missing = [path for path in (folder, *folder.parents) if not os.path.lexists(path)]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except BaseException:
        for path in missing:
            with suppress(OSError):
                path.rmdir()
        raise


def _write(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        # Some file systems report a full disk only here.
        os.fsync(file.fileno())

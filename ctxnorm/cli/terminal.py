"""A command's dealings with its terminal: progress, warnings, a user's mistakes and signals."""

import atexit
import gc
import io
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from ctxnorm.core.memory import address_limit, is_out_of_addresses, live_within_address_limit
from ctxnorm.core.messages import ContextWarning, Stages, listed, printable

USER_MISTAKE = 2


def say(message: str) -> None:
    """One line on standard error. A table's own text cannot steer the terminal."""
    print(printable(" ".join(message.splitlines())), file=sys.stderr)


def write_utf8() -> None:
    """Windows gives redirected output a code page, which lacks the letters of many a name."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


@contextmanager
def orderly_termination() -> Iterator[None]:
    """Let SIGTERM and SIGHUP unwind the stack like Ctrl-C, to end workers and remove files."""

    def leave(number: int, frame: Any) -> None:
        # `timeout` signals twice, and the second must not cut the cleaning short.
        if not isinstance(sys.exception(), SystemExit):
            sys.exit(128 + number)

    # Windows has no SIGHUP, and nohup asks for it to be ignored.
    numbers = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")]
    before = {
        number: signal.signal(number, leave)
        for number in numbers
        if signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def rare_collections() -> Iterator[None]:
    """The libraries make a million lasting objects, which Python would look through many times."""
    before = gc.get_threshold()
    gc.set_threshold(100_000)
    # Otherwise it does so once more on the way out.
    atexit.register(gc.freeze)
    try:
        yield
    finally:
        gc.set_threshold(*before)


@contextmanager
def plain_messages() -> Iterator[None]:
    """Show each warning once without its source line, and a mistake without a traceback."""
    shown: set[str] = set()

    def show(message: Warning | str, *details: Any, **more: Any) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            say(f"Warning: {message}")

    with warnings.catch_warnings():
        warnings.showwarning = show
        warnings.simplefilter("always", ContextWarning)
        # Advice to a programmer, which joblib gives when a run is interrupted.
        warnings.filterwarnings("ignore", ".*adjusting the input task iterator")
        try:
            live_within_address_limit()
            yield
        except OSError as error:
            named = f"{error.filename}: {error.strerror}." if error.filename else error
            say(f"Error: {named}")
            sys.exit(USER_MISTAKE)
        except ValueError as error:
            say(f"Error: {error}")
            sys.exit(USER_MISTAKE)
        except Exception as error:
            # A library that cannot be loaded, or a thread that cannot start, does not say why.
            if not (isinstance(error, MemoryError) or is_out_of_addresses()):
                raise
            more = "" if address_limit() is None else ", or raise the limit of ulimit -v"
            say(f"Error: The memory ran out: use fewer rows, columns or jobs{more}.")
            sys.exit(USER_MISTAKE)


@contextmanager
def stages() -> Iterator[Stages]:
    """Yield a function that shows how far a stage has come. Only a terminal shows the bar."""
    if not sys.stderr.isatty():
        yield lambda stage, done, total: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task("starting", total=None)
        yield lambda stage, done, total: bar.update(
            task, description=stage, completed=done, total=total
        )


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None]]:
    """The same for a single stage."""
    with stages() as show:
        yield partial(show, label)


def say_corrected(model: Any, *saved: Path | None) -> None:
    from ctxnorm.model_file import column_roles

    left = model.unchanged_
    changed = [name for name in column_roles(model)["features"] if name not in left]
    count = "1 column" if len(changed) == 1 else f"{len(changed):,} columns"
    names = f": {listed(changed, limit=20)}" if changed else ""
    say(f"{model.name.capitalize().removesuffix('e')}ed {count}{names}.")
    if len(left):
        say(f"Left as they are: {listed(left, limit=20)}.")
    for path in filter(None, saved):
        say(f"Saved {path}")

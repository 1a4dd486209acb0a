"""What the commands write to standard error: progress, warnings and a user's mistakes."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ctxnorm.messages import ContextWarning, printable

USER_MISTAKE = 2


def say(message: str) -> None:
    """One line on standard error. A table's own text cannot steer the terminal."""
    print(printable(" ".join(message.splitlines())), file=sys.stderr)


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
        try:
            yield
        except OSError as error:
            named = f"{error.filename}: {error.strerror}." if error.filename else error
            say(f"Error: {named}")
            sys.exit(USER_MISTAKE)
        except ValueError as error:
            say(f"Error: {error}")
            sys.exit(USER_MISTAKE)


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a function of the work done and the work in all. Only a terminal shows the bar."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(
        console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)

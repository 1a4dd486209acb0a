"""The command `ctxnorm report`."""

from pathlib import Path
from typing import Annotated

import typer

import ctxnorm
from ctxnorm.cli.terminal import say


def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder of any result.")],
) -> None:
    """Draw a result folder's page, figures and tables again from its stored files."""
    from ctxnorm.report.result import redraw_folder

    result = ctxnorm.load_result(folder)
    redraw_folder(result, folder)
    say(f"Saved {folder / 'report.html'}")
    print(result)

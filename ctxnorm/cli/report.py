"""The command `ctxnorm report`."""

from pathlib import Path
from typing import Annotated

import typer

import ctxnorm
from ctxnorm.cli.terminal import say


def report(folder: Annotated[Path, typer.Argument(metavar="DIR", help="A result folder.")]) -> None:
    """Draw a result folder's page, figures and tables again from its stored files."""
    from ctxnorm.report.folder import redraw_folder

    redraw_folder(folder)
    say(f"Saved {folder / 'report.html'}")
    print(ctxnorm.load_result(folder))

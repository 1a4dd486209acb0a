"""The files of a saved comparison."""

from pathlib import Path

from ctxnorm.jobs.compare.result import FIGURES, TABLES, ComparisonResult
from ctxnorm.report.folder import check_names, write_folder
from ctxnorm.report.stored import RUN_FILE, table_files

#: Where the command keeps each finished fit, inside its result folder.
FINISHED = ".finished"
_NAMES = {
    *(RUN_FILE, "report.html", "table.tex"),
    *(f"{name}.csv" for name in TABLES),
    *(f"{name}.{suffix}" for name in FIGURES for suffix in ("png", "pdf")),
}


def check_folder(folder: Path) -> None:
    """Raise a ValueError if a comparison could not be saved here. It changes nothing."""
    check_names(folder, _NAMES)


def save_comparison(result: ComparisonResult, folder: Path) -> Path:
    from ctxnorm.jobs.compare.page import page_files
    from ctxnorm.jobs.compare.text import as_latex

    check_folder(folder)
    files = page_files(result) | {"table.tex": as_latex(result).encode()}
    frames = {f"{name}.csv": getattr(result, name) for name in TABLES}
    write_folder(folder, files | table_files(frames, result.run, beside=files))
    return folder

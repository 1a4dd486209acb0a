"""The files of a saved audit."""

from pathlib import Path

from ctxnorm.jobs.audit.result import FIGURES, TABLES, AuditResult
from ctxnorm.report.folder import check_names, write_folder
from ctxnorm.report.stored import RUN_FILE, table_files

_NAMES = {
    RUN_FILE,
    "report.html",
    *(f"{name}.csv" for name in TABLES),
    *(f"{name}.{suffix}" for name in FIGURES for suffix in ("png", "pdf")),
}


def check_folder(folder: Path) -> None:
    """Raise a ValueError if an audit could not be saved here. It changes nothing."""
    check_names(folder, _NAMES)


def save_audit(result: AuditResult, folder: Path) -> Path:
    from ctxnorm.jobs.audit.page import page_files

    check_folder(folder)
    frames = {f"{name}.csv": getattr(result, name) for name in TABLES}
    # A covariate may itself be named "row".
    index = "row"
    while index in result.samples:
        index += "_"
    frames["samples.csv"] = result.samples.reset_index(names=index)
    files = page_files(result)
    write_folder(folder, files | table_files(frames, result.run, beside=files))
    return folder

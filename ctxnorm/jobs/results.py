"""Every kind of result that a folder can hold, and `load_result`, which opens them."""

import os
from pathlib import Path
from typing import Any

from ctxnorm.jobs.ablate.result import AblationResult
from ctxnorm.jobs.audit.result import AuditResult
from ctxnorm.jobs.compare.result import ComparisonResult
from ctxnorm.jobs.predict.result import PredictionResult
from ctxnorm.jobs.reproduce.result import ReproductionResult
from ctxnorm.migrations.folders import former_class, upgraded_record
from ctxnorm.report.folder import RUN_FILE, read_record, reading
from ctxnorm.report.result import read_result

_KINDS = {
    each.kind: each
    for each in (
        AblationResult,
        AuditResult,
        ComparisonResult,
        PredictionResult,
        ReproductionResult,
    )
}


def load_result(folder: str | os.PathLike[str]) -> Any:
    """Read a result folder of any kind.

    Parameters
    ----------
    folder : str or path
        A folder that a result's ``save`` wrote, or ``ctxnorm ablate``, ``audit`` or ``compare``.

    Returns
    -------
    result : AblationResult, AuditResult, ComparisonResult or PredictionResult
        Or the claims of ``ctxnorm reproduce``, from the folder that holds its studies.
        Its ``kind`` says which. An ablation has everything but `AblationResult.pipeline`.

    Raises
    ------
    ValueError
        If a file is missing or damaged, or a newer release wrote the folder.
    """
    folder = Path(folder)
    record = read_record(folder)
    with reading(folder, RUN_FILE):
        record = upgraded_record(record)
        kind = former_class(record) or _KINDS.get(record["kind"])
    if kind is None:
        raise ValueError(
            f"The result in {str(folder)!r} is of the kind {record['kind']!r}, which this version "
            "of ctxnorm does not know: upgrade it."
        )
    return read_result(kind, folder, record)

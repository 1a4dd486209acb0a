"""The command `ctxnorm reproduce`."""

from pathlib import Path
from typing import Annotated

import typer

import ctxnorm
from ctxnorm.cli.terminal import progress_bar, say

# Each worker holds its own copy of the libraries, about 200 MB.
_MOST_REPRODUCE_JOBS = 3


def reproduce(
    studies: Annotated[
        list[str] | None,
        typer.Argument(metavar="[vowel|hepatitis]...", help="By default both.", show_default=False),
    ] = None,
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="Gets one result folder for each study.")
    ] = Path("results"),
    jobs: Annotated[
        int | None, typer.Option(metavar="N", help="Worker processes. By default up to three.")
    ] = None,
) -> None:
    """Compute the paper's tables from the bundled data."""
    from joblib import cpu_count

    from ctxnorm.jobs.reproduce.paper import choose_studies
    from ctxnorm.report.result import check_folder

    chosen = choose_studies(studies)
    for study in chosen:
        check_folder(ctxnorm.AblationResult, out / study.name)
    if jobs is None:
        jobs = min(cpu_count(), _MOST_REPRODUCE_JOBS)
    for study in chosen:
        with progress_bar(study.name) as progress:
            result = study.run(jobs=jobs, progress=progress)
        print(study.describe(result), end="\n\n", flush=True)
        say(f"Saved {study.save(result, out, jobs=jobs)}")

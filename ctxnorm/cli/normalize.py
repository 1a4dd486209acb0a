"""The command `ctxnorm normalize`."""

from pathlib import Path
from typing import Any

from ctxnorm.cli import flags
from ctxnorm.cli.arguments import check_outputs, pop_flags, read_baseline, takes
from ctxnorm.cli.terminal import say_corrected, stages

_NORMALIZER = [*flags.NORMALIZER, flags.EXTRAPOLATE]


@takes(
    flags.FILE,
    flags.CONTEXT,
    flags.OUT_FILE,
    *flags.CORRECTING,
    flags.REAL,
    *_NORMALIZER,
    *flags.READING,
)
def normalize(file: Path, out: Path, **given: Any) -> None:
    """Write the table again, with each feature normalized within its context."""
    from ctxnorm.core.messages import warn
    from ctxnorm.jobs.correct.normalize import normalize_file
    from ctxnorm.tables import Reading

    check_outputs(file, out, given)
    uses_classes = given["method"] == "mixture" or "baseline" in given
    reading = pop_flags(given, flags.READING)
    read_baseline(reading, given)
    normalizer = pop_flags(given, _NORMALIZER)
    with stages() as progress:
        model = normalize_file(
            file, out, Reading(**reading), normalizer=normalizer, progress=progress, **given
        )
    if uses_classes:
        warn(
            "The classes of the training rows shaped their output, so a score on those rows "
            "would leak. Score only rows that --split marks as test, or use ablate."
        )
    say_corrected(model, out, given.get("save_model"))

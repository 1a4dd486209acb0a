"""The command `ctxnorm normalize`."""

from pathlib import Path
from typing import Any

from ctxnorm.cli import flags
from ctxnorm.cli.arguments import pop_flags, read_baseline, takes
from ctxnorm.cli.terminal import say


@takes(
    flags.FILE,
    flags.CONTEXT,
    flags.flag("out", "FILE", "Its suffix decides its format.", Path, flags.REQUIRED),
    flags.BINS,
    flags.FEATURES,
    flags.IGNORE,
    flags.flag("target", "COL", "The class, which is left as it is."),
    flags.flag("split", "COL", "Learn only from rows marked train or 0."),
    *flags.NORMALIZER,
    *flags.READING,
)
def normalize(file: Path, out: Path, **given: Any) -> None:
    """Write the table again, with each feature normalized within its context."""
    from ctxnorm.messages import warn
    from ctxnorm.normalize_file import normalize_file
    from ctxnorm.tables import Reading
    from ctxnorm.tables.writing import check_output

    if "baseline_file" in given:
        check_output(out, source=given["baseline_file"])
    uses_classes = given["method"] == "mixture" or "baseline" in given
    reading = pop_flags(given, flags.READING)
    read_baseline(reading, given)
    normalizer = pop_flags(given, flags.NORMALIZER)
    normalize_file(file, out, Reading(**reading), normalizer=normalizer, **given)
    if uses_classes:
        warn(
            "The classes of the training rows shaped their output, so a score on those rows "
            "would leak. Score only rows that --split marks as test, or use ablate."
        )
    say(f"Saved {out}")

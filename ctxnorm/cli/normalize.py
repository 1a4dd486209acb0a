"""The command `ctxnorm normalize`."""

from pathlib import Path
from typing import Any

from ctxnorm.cli import flags
from ctxnorm.cli.arguments import pop_flags, read_baseline, takes
from ctxnorm.cli.terminal import say, stages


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
    from ctxnorm.files.normalize import normalize_file
    from ctxnorm.messages import listed, warn
    from ctxnorm.tables import Reading
    from ctxnorm.tables.writing import check_output

    for name in given.keys() & {"baseline_file", "samples"}:
        check_output(out, source=given[name])
    uses_classes = given["method"] == "mixture" or "baseline" in given
    reading = pop_flags(given, flags.READING)
    read_baseline(reading, given)
    normalizer = pop_flags(given, flags.NORMALIZER)
    with stages() as progress:
        changed = normalize_file(
            file, out, Reading(**reading), normalizer=normalizer, progress=progress, **given
        )
    if uses_classes:
        warn(
            "The classes of the training rows shaped their output, so a score on those rows "
            "would leak. Score only rows that --split marks as test, or use ablate."
        )
    count = "1 column" if len(changed) == 1 else f"{len(changed):,} columns"
    say(f"Normalized {count}: {listed(changed, limit=20)}.")
    say(f"Saved {out}")

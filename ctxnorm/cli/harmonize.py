"""The command `ctxnorm harmonize`."""

from pathlib import Path
from typing import Any

from ctxnorm.cli import flags
from ctxnorm.cli.arguments import check_outputs, pop_flags, pop_reading, takes
from ctxnorm.cli.terminal import say, say_corrected, stages

_HARMONIZER = [
    flags.flag("reference", "LABEL", "Map onto this context, whose rows stay unchanged."),
    flags.switch("mean_only", "Remove the shifts, and leave the spreads."),
    flags.switch(
        "additive",
        "With several contexts, remove an offset for each, and not one for each combination.",
    ),
    flags.UNSEEN,
    flags.EXTRAPOLATE,
]


@takes(
    flags.FILE,
    flags.CONTEXT,
    flags.OUT_FILE,
    flags.COVARIATE,
    flags.flag("spline", "COL", "A covariate whose effect is a curve. May repeat.", flags.Texts),
    flags.flag(
        "categorical", "COL", "A covariate whose numbers are codes. May repeat.", flags.Texts
    ),
    *_HARMONIZER,
    *flags.CORRECTING,
    flags.REAL,
    *flags.READING,
)
def harmonize(file: Path, out: Path, **given: Any) -> None:
    """Write the table again without the context's effect, keeping the covariates' (ComBat)."""
    from ctxnorm.jobs.correct.harmonize import harmonize_file

    check_outputs(file, out, given)
    reading, harmonizer = pop_reading(given), pop_flags(given, _HARMONIZER)
    with stages() as progress:
        model = harmonize_file(
            file, out, reading, harmonizer=harmonizer, progress=progress, **given
        )
    say(model.describe_covariates())
    say_corrected(model, out, given.get("save_model"))

"""The command `ctxnorm apply`."""

from pathlib import Path
from typing import Any

from ctxnorm.cli import flags
from ctxnorm.cli.arguments import check_outputs, pop_reading, takes
from ctxnorm.cli.terminal import say_corrected, stages


@takes(
    flags.argument("model", "A file from --save-model or save_model."),
    flags.FILE,
    flags.OUT_FILE,
    flags.flag(
        "unseen",
        "NAME",
        "What a context that the model lacks gets: estimate (from its own rows), global or "
        "error. By default what the model was fitted with; but with a baseline, global must be "
        "given here.",
    ),
    flags.flag(
        "target",
        "COL",
        "The class, by which a model with a baseline finds a new context's baseline rows. By "
        "default the column that it was fitted with.",
    ),
    flags.flag("baseline_file", "FILE", "The baseline rows of new contexts.", Path | None),
    flags.REAL,
    flags.EXTRAPOLATE,
    flags.flag(
        "ignore", "COL", "A column of a transposed file that is no sample. May repeat.", flags.Texts
    ),
    *flags.READING,
)
def apply(file: Path, out: Path, **given: Any) -> None:
    """Write the table again, with a saved correction."""
    from ctxnorm.jobs.correct.apply import apply_file

    check_outputs(file, out, given)
    reading = pop_reading(given)
    with stages() as progress:
        model = apply_file(given.pop("model"), file, out, reading, progress=progress, **given)
    say_corrected(model, out)

"""The command `ctxnorm apply`."""

from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from ctxnorm.cli import flags
from ctxnorm.cli.arguments import check_outputs, pop_flags, takes
from ctxnorm.cli.terminal import say_corrected, stages

_Model = Annotated[Path, Argument(help="A file from --save-model or save_model.")]


@takes(
    Parameter("model", Parameter.KEYWORD_ONLY, annotation=_Model),
    flags.FILE,
    flags.OUT_FILE,
    flags.flag(
        "unseen",
        "NAME",
        "What a context that the model lacks gets: estimate (from its own rows), global or "
        "error. By default what the model was fitted with.",
    ),
    *flags.READING,
)
def apply(file: Path, out: Path, **given: Any) -> None:
    """Write the table again, with a saved correction."""
    from ctxnorm.jobs.correct.apply import apply_file
    from ctxnorm.tables import Reading

    check_outputs(file, out, given)
    reading = Reading(**pop_flags(given, flags.READING))
    with stages() as progress:
        model = apply_file(given.pop("model"), file, out, reading, progress=progress, **given)
    say_corrected(model, out)

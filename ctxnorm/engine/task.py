"""Whether an ablation classifies or regresses."""

from dataclasses import replace

import pandas as pd

from ctxnorm.core.columns import named_by_text
from ctxnorm.core.roles import column_name
from ctxnorm.core.target import is_measurement, needs_classes, refuse_measurement
from ctxnorm.engine.classifiers import names_a_regressor
from ctxnorm.engine.options import Options
from ctxnorm.statistics.measures import CLASSIFY, MEASURES, REGRESS


def with_task(frame: pd.DataFrame, options: Options) -> Options:
    """The options with the task decided, and a measure that suits it."""
    frame = named_by_text(frame)
    target = frame[column_name(frame, options.target, "target")]
    measure = MEASURES.get(options.scoring) if isinstance(options.scoring, str) else None
    wants_numbers = (measure is not None and measure.task == REGRESS) or names_a_regressor(options)
    task = options.task or (REGRESS if wants_numbers or is_measurement(target) else CLASSIFY)
    if options.task is None and task == CLASSIFY:
        # Only a measurement that a stray word has turned into text is left to be refused.
        refuse_measurement(target)
    options = replace(options, task=task)
    if measure is None or measure.task == task:
        return options
    if task == CLASSIFY:
        raise ValueError(f"The measure {measure.name!r} needs a numeric outcome, not classes.")
    if options.scoring != Options.scoring:
        raise needs_classes(f"The measure {measure.name!r}", target.name)
    return replace(options, scoring="r2")

"""Numbers and the names of measures, as every result writes them."""

import math

from ctxnorm.statistics.measures import CLASSIFY, MEASURES, Measure
from ctxnorm.statistics.scorers import scorer_measure

_SHORT_MEASURE_NAMES = {
    "balanced_accuracy": "balanced",
    "average_precision": "avg. precision",
    "calibration_error": "calibration",
    "mae": "MAE",
    "rmse": "RMSE",
}


def counted(number: int, noun: str, plural: str = "") -> str:
    """A number with its noun.

    >>> counted(1, "row"), counted(1200, "class", "classes")
    ('1 row', '1,200 classes')
    """
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def p_value(value: float) -> str:
    if math.isnan(value):
        return ""
    return f"{value:.1e}" if 0 < value < 1e-4 else f"{value:.3g}"


def measure_named(name: str, task: str = CLASSIFY) -> Measure:
    """The measure of stored scores, which may have come from a user's own scorer."""
    return MEASURES.get(name) or scorer_measure(name, task)


def short_name(measure: Measure) -> str:
    """A measure's name for the head of a column."""
    return _SHORT_MEASURE_NAMES.get(measure.name, measure.label)


def heading(measure: Measure) -> str:
    """A measure's name at the start of a line. A scorer's is code, and keeps its case."""
    return measure.label if measure.is_opaque else measure.label[0].upper() + measure.label[1:]


def scale(measure: Measure) -> int:
    """From a stored score or gain to the number on an axis."""
    return 100 if measure.is_accuracy else 1


def axis_name(measure: Measure) -> str:
    remark = " (%)" if measure.is_accuracy else " (lower is better)" if measure.sign < 0 else ""
    return heading(measure) + remark


def gain_name(measure: Measure, over: str) -> str:
    unit = ", in percentage points" if measure.is_accuracy else ""
    direction = " (above 0: the loss is lower)" if measure.sign < 0 else ""
    return f"Gain in {measure.label} over {over}{unit}{direction}"

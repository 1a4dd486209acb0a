"""Numbers, names and sentences as every form of the report writes them."""

import math
import re

from ctxnorm.core.columns import as_list
from ctxnorm.jobs.ablate.findings import Findings
from ctxnorm.jobs.ablate.notes import TEST_NAMES
from ctxnorm.statistics.measures import Measure
from ctxnorm.statistics.paired_tests import (
    BY_GROUP,
    BY_ROW,
    CORRECTED_T,
    MCNEMAR,
    PAIRED_T,
    T_BY_GROUP,
    T_BY_ROW,
)

_SHORT_MEASURE_NAMES = {
    "balanced_accuracy": "balanced",
    "average_precision": "avg. precision",
    "mae": "MAE",
    "rmse": "RMSE",
}
_SHORT_TEST_NAMES = {
    MCNEMAR: "McNemar",
    BY_ROW: "by row",
    CORRECTED_T: "corrected t",
    PAIRED_T: "paired t",
    T_BY_ROW: "t by row",
    T_BY_GROUP: "t by group",
}
_BY_ROW_QUESTION = "whether the models differ on these rows, each taken as independent"
_QUESTIONS = {
    T_BY_ROW: "whether these fitted models would differ on further rows like these",
    T_BY_GROUP: "whether these fitted models would differ on further groups like these",
    CORRECTED_T: (
        "whether the methods would differ on other training sets too; "
        "it compares folds, and has little power"
    ),
    PAIRED_T: "the same, but ignores that folds share training rows, so its p is too small",
    MCNEMAR: _BY_ROW_QUESTION,
    BY_ROW: _BY_ROW_QUESTION,
    BY_GROUP: "whether the groups favour one side more than chance would, and needs six or more",
}


def has_twins(findings: Findings) -> bool:
    """Whether the verdicts rest on blind twins. Those of format 1 came from another rule."""
    return bool(findings.run["format_version"] > 1)


def count(value: float) -> str:
    """A count, or a mean of counts over seeds."""
    return f"{value:.1f}" if value % 1 else f"{value:.0f}"


def p_value(value: float) -> str:
    if math.isnan(value):
        return ""
    return f"{value:.1e}" if 0 < value < 1e-4 else f"{value:.3g}"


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


def questions_of_tests(findings: Findings) -> list[str]:
    """What each test of the run asks, the deciding one first."""
    if not has_twins(findings):
        return []
    design = findings.run["design"]
    return [
        f"The {long_test_name(findings, test)}"
        f"{' decides the verdict: it' if test == design['verdict_test'] else ''} "
        f"asks {_QUESTIONS[test]}."
        for test in dict.fromkeys([design["verdict_test"], *design["tests"]])
    ]


def short_test_name(findings: Findings, test: str) -> str:
    """A test's name for the head of a column."""
    return f"by {_group_name(findings)}" if test == BY_GROUP else _SHORT_TEST_NAMES.get(test, test)


def long_test_name(findings: Findings, test: str) -> str:
    if test == BY_GROUP:
        return f"permutation test by {_group_name(findings)}"
    return TEST_NAMES.get(test, test)


def _group_name(findings: Findings) -> str:
    """The group column's own name, where it fits the head of a column in any font."""
    options = findings.run["options"]
    if options.get("time") is not None:
        return "period"
    columns = findings.run["data"]["context"] if options["holdout_contexts"] else options["group"]
    match as_list(columns):
        case [str(name)] if re.fullmatch(r"[A-Za-z][\w ]{0,11}", name, re.ASCII):
            return name
    return "group"

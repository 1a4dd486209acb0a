"""Numbers, names and sentences as every form of the report writes them."""

import math
import re

from ctxnorm.columns import as_list
from ctxnorm.evaluation.judging.findings import Findings
from ctxnorm.evaluation.judging.notes import TEST_NAMES
from ctxnorm.statistics.paired_tests import BY_GROUP, BY_ROW, CORRECTED_T, MCNEMAR, PAIRED_T

_SHORT_TEST_NAMES = {
    MCNEMAR: "McNemar",
    BY_ROW: "by row",
    CORRECTED_T: "corrected t",
    PAIRED_T: "paired t",
}


def count(value: float) -> str:
    """A count, or a mean of counts over seeds."""
    return f"{value:.1f}" if value % 1 else f"{value:.0f}"


def percent(share: float) -> str:
    return "" if math.isnan(share) else f"{share:.1%}"


def points(difference: float) -> str:
    return "" if math.isnan(difference) else f"{100 * difference:+z.1f}"


def p_value(value: float) -> str:
    if math.isnan(value):
        return ""
    return f"{value:.1e}" if 0 < value < 1e-4 else f"{value:.3g}"


def scoring(findings: Findings) -> str:
    """The column of the table that was tested."""
    return str(findings.run["options"]["scoring"])


def score_name(findings: Findings) -> str:
    return scoring(findings).replace("_", " ")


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
    columns = findings.run["data"]["context"] if options["holdout_contexts"] else options["group"]
    match as_list(columns):
        case [str(name)] if re.fullmatch(r"[A-Za-z][\w ]{0,11}", name, re.ASCII):
            return name
    return "group"

"""Everything that an ablation found: what a result folder stores, and a report is drawn from."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

FORMAT_VERSION = 1


@dataclass(repr=False, eq=False)
class Findings:
    """The tables of one ablation. Shares and differences run from 0 to 1.

    Attributes
    ----------
    table : DataFrame
        A row for each classifier and variant: correct, total, accuracy, balanced_accuracy;
        ci_low and ci_high of the scored measure; the deciding test with its p_value and p_holm
        against `none`; other_test and other_p_value; seeds and accuracy_sd; note.
    tests : DataFrame
        Every comparison: classifier, variant, against, test, difference, ci_low, ci_high,
        p_value, p_holm.
    effects : DataFrame
        classifier, effect, difference, ci_low, ci_high: the gain over `none` of each strategy
        alone and of all together, and their "synergy".
    verdicts : DataFrame
        classifier, variant, verdict, reason.
    predictions : DataFrame
        classifier, variant, seed, fold (from 1), row (its position in the table, from 0),
        context, group (empty without groups), true, predicted.
    weights : DataFrame
        variant, feature, weight, weight_sd: the mean and deviation over the folds, for the
        variants that end in weighting.
    profiles : DataFrame
        feature, context, stage ("before" or "after" normalizing), rows, q25, median, q75, for the
        features that differ most between contexts.
    run : dict
        format_version, options, seed, data, versions, design, notes, warnings and command.
    """

    table: pd.DataFrame
    tests: pd.DataFrame
    effects: pd.DataFrame
    verdicts: pd.DataFrame
    predictions: pd.DataFrame
    weights: pd.DataFrame
    profiles: pd.DataFrame
    run: dict[str, Any]

    @property
    def verdict(self) -> str:
        """The verdict in words: a line for each classifier and strategy, then what qualifies it."""
        lines = [
            f"{row.classifier}, {row.variant}: {row.verdict.capitalize()} - {row.reason}."
            for row in self.verdicts.itertuples()
        ]
        return "\n".join([*lines, *self.run["notes"]])

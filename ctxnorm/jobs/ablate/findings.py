"""Everything that an ablation found: what a result folder stores, and a report is drawn from."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from ctxnorm.statistics.measures import MEASURES, Measure
from ctxnorm.statistics.scorers import scorer_measure

FORMAT_VERSION = 2


def score_columns(classes: list[Any]) -> list[str]:
    """The columns of the predictions that hold each class's probability or decision value."""
    return [f"score:{label}" for label in classes]


@dataclass(repr=False, eq=False)
class Findings:
    """The tables of one ablation. Shares and differences run from 0 to 1.

    Attributes
    ----------
    table : DataFrame
        A row for each classifier and variant: correct, total, accuracy, balanced_accuracy;
        ci_low and ci_high of the tested measure; a test with its p_value and p_holm against
        `none`; other_test and other_p_value; seeds and accuracy_sd; note; and any other measure
        under its name, such as roc_auc or r2.
    tests : DataFrame
        Every comparison: classifier, variant, against, test, difference, ci_low, ci_high,
        p_value, p_holm. A difference above 0 is a gain, also for a loss such as mae.
    effects : DataFrame
        classifier, effect, difference, ci_low, ci_high: the gain over `none` of each strategy
        alone and of all together, and their "synergy".
    verdicts : DataFrame
        classifier, variant, verdict, reason; its blind twin, and the gain over that with ci_low,
        ci_high and p_value; and p_overall, for "helped" once all variants are allowed for.
    predictions : DataFrame
        classifier, variant, seed, fold (from 1), row (its position in the table, from 0),
        context, group (empty without groups), true, predicted, and "score:CLASS" for each class.
    weights : DataFrame
        variant, feature, weight, weight_sd: the mean and deviation over the folds, for the
        variants that end in weighting.
    profiles : DataFrame
        feature, context, stage ("before" or "after" normalizing), rows, q25, median, q75, for the
        features that differ most between contexts.
    run : dict
        kind, format_version, answer, options, seed, data, versions, design, notes, warnings and
        command.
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
    def measure(self) -> Measure:
        """The measure that was tested. Its `name` is a column of `table`."""
        name = self.run["design"]["measure"]
        return MEASURES.get(name) or scorer_measure(name, self.run["options"]["task"])

    @property
    def twins(self) -> dict[tuple[str, str], str]:
        """The blind twin of each classifier and variant that was set against one."""
        judged = self.verdicts[self.verdicts["twin"] != ""]
        return dict(judged.set_index(["classifier", "variant"])["twin"].items())

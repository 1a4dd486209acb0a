"""Everything that an ablation found: what a result folder stores, and a report is drawn from."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from ctxnorm.report.words import measure_named
from ctxnorm.statistics.measures import Measure


def score_columns(classes: list[Any]) -> list[str]:
    """The columns of the predictions that hold each class's probability or decision value."""
    return [f"score:{label}" for label in classes]


@dataclass(repr=False, eq=False)
class Findings:
    """The tables and the run of one ablation, as `AblationResult` describes them.

    The outline and the figures read these, and so need not import the result that imports them.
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
        return measure_named(self.run["design"]["measure"], self.run["options"]["task"])

    @property
    def twins(self) -> dict[tuple[str, str], str]:
        """The blind twin of each classifier and variant that was set against one."""
        judged = self.verdicts[self.verdicts["twin"] != ""]
        return dict(judged.set_index(["classifier", "variant"])["twin"].items())

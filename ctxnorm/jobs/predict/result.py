"""The result of `predict`: the new rows' classes, what was chosen, and how well it validated."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ctxnorm.core.messages import listed, printable
from ctxnorm.report.tables import Column, TextTable
from ctxnorm.report.text import laid_out, wrapped

_KINDS = {
    "known": "Contexts that training has",
    "new": "New contexts",
    "fallback": "Contexts that get context-blind answers",
}


@dataclass(repr=False, eq=False)
class PredictionResult:
    """What `predict` found. Printing it says what was chosen, and how well that validated.

    Attributes
    ----------
    predictions : DataFrame of shape (n_new, 1 + n_classes)
        With the new table's index: the column `predicted`, then `probability_CLASS` for each
        class. If the new table has one of those names, all get a number, as in `predicted_2`, so
        the two tables can always be joined.
    decisions : DataFrame
        A row for each `context` of the new table, with the columns of
        `AutoContextClassifier.decisions`, and the `choice` of which its `pipeline` is a part.
    run : dict
        The options, the training table's roles and size, and the notes and warnings.

    See Also
    --------
    predict : Returns this result.
    """

    predictions: pd.DataFrame
    decisions: pd.DataFrame
    run: dict[str, Any]

    @property
    def predicted(self) -> pd.Series:
        """Each new row's class."""
        return self.predictions.iloc[:, 0]

    @property
    def probabilities(self) -> pd.DataFrame:
        """Each new row's probabilities, in columns that are named by the classes themselves."""
        return self.predictions.iloc[:, 1:].set_axis(self.run["data"]["classes"], axis=1)

    @property
    def answer(self) -> str:
        """What was classified, and where the answers are."""
        data = self.run["data"]
        return (
            f"Classified {_counted(len(self.predictions), 'row')}, from {data['rows']:,} training "
            f"rows and {_counted(data['n_features'], 'feature')}. The answers are in the "
            f"columns {listed(self.predictions.columns, 3)}."
        )

    def __repr__(self) -> str:
        parts = [
            [wrapped(self.answer)],
            [wrapped(choice, 4) for choice in _choices(self.decisions)],
            [laid_out(_table(self.decisions))],
            map(wrapped, self.run["notes"]),
        ]
        return "\n\n".join(map("\n".join, parts))


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * int(count != 1)}"


def _accuracy(row: Any) -> str:
    return f"{row.accuracy:.1%}" if row.validated and not np.isnan(row.accuracy) else ""


def _choices(decisions: pd.DataFrame) -> list[str]:
    sentences = (
        f"{_KINDS[row.kind]}: {row.choice}. "
        + (f"Validated accuracy: {shown}." if (shown := _accuracy(row)) else "Not validated.")
        for row in decisions.itertuples()
    )
    return list(dict.fromkeys(sentences))


def _table(decisions: pd.DataFrame) -> TextTable:
    columns = [
        Column("kind", decisions["kind"].tolist()),
        Column("context", [printable(name) for name in decisions["context"]]),
        Column("rows", [f"{count:,}" for count in decisions["rows"]]),
        Column("accuracy", [_accuracy(row) or "not validated" for row in decisions.itertuples()]),
    ]
    if decisions["trust"].notna().any():
        trust = ["" if np.isnan(share) else f"{share:.2f}" for share in decisions["trust"]]
        columns.append(Column("trust in the training mix", trust))
    side = (" The answers come from " + decisions["pipeline"] + ".").where(
        decisions["pipeline"] != decisions["choice"], ""
    )
    codes, reasons = pd.factorize(decisions["reason"] + side)
    footnotes = {str(number): reason for number, reason in enumerate(reasons, start=1)}
    marks = [str(code + 1) for code in codes]
    return TextTable("What was decided for each context", columns, marks, footnotes, n_names=2)

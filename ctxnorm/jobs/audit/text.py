"""What an audit's tables and cautions say, and their layout for a terminal."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from ctxnorm.core.messages import listed, printable
from ctxnorm.jobs.audit.assembly import MEASURE_NAMES
from ctxnorm.jobs.audit.result import AuditResult
from ctxnorm.report.tables import Column, TextTable
from ctxnorm.report.text import laid_out, wrapped


def as_text(result: AuditResult) -> str:
    return "\n\n".join(
        [
            *(wrapped(sentence, 4) for sentence in result.summary.values()),
            *map(laid_out, score_tables(result)),
            *map(wrapped, [legend(result), *cautions(result), *result.run["notes"]]),
        ]
    )


def score_tables(result: AuditResult) -> list[TextTable]:
    rows, data = result.context, result.run["data"]
    first = rows.iloc[0]
    beside = f"chance {first.chance:.2f}"
    shares = [Column("share of variance", _percents(rows["share"]))]
    if data["covariates"]:
        beside += f", covariates alone {first.covariates_alone:.2f}"
    models = [Column(name, _decimals(rows[name])) for name in ("linear", "trees")]
    title = (
        f"Predicting {data['context']}: balanced accuracy ({beside}, perfect correction "
        f"{first.perfect:.2f})"
    )
    tables = [_table(title, rows, [*models, *shares])]
    for name, rows in result.covariates.groupby("covariate", sort=False):
        first = rows.iloc[0]
        title = (
            f"Predicting {name}: {MEASURE_NAMES[first.measure]} (chance {first.chance:.2f}, "
            f"perfect correction {first.perfect:z.2f}, corrected noise {first.noise:z.2f})"
        )
        tables.append(_table(title, rows, []))
    return tables


def legend(result: AuditResult) -> str:
    data = result.run["data"]
    learned = "these rows" if data["split"] is None else "the training rows"
    text = (
        "Scores are on held-out rows, with 95% intervals. The share of variance is the features' "
        f"mean{', beyond the covariates' if data['covariates'] else ''}; chance gives 0. The "
        f"perfect correction is simulated, and learned from {learned}."
    )
    if data["covariates"]:
        text += " Corrected noise is what it makes of features that hold no information."
    return text


def cautions(result: AuditResult) -> list[str]:
    """The artefacts of a correction that show in this audit."""
    rows, data, found = result.context, result.run["data"], []
    name, first = data["context"], rows.iloc[0]
    floor = np.nanmax([first.chance, first.covariates_alone])
    if len(seen := rows["table"][rows["saw_rows"]]):
        advice = (
            "For a fair figure, fit the correction on some rows and judge the others with split "
            "(--split)."
            if data["split"] is None
            else "It seems to have learned from the test rows too."
        )
        found.append(
            f"In {listed(seen)}, the means by {name} are closer together than those of random "
            "groups: the correction saw the judged rows. An accuracy below chance or a share below "
            "0 is the mark of that, and no further success: a perfect correction has a share of "
            f"{first.perfect_share:z.1%}. {advice}"
        )
    is_marked = (rows["trees"] > first.trees + 0.1) & (rows["trees"] > rows["linear"] + 0.1)
    if len(marked := rows["table"][is_marked]):
        found.append(
            f"Trees predict {name} better from {listed(marked)} than from the original. Where "
            "values repeat, as zeros, counts and codes do, shifting each context gives it values "
            "of its own: leave such features uncorrected if trees are to use them."
        )
    if data["split"] is not None and first.perfect > floor + 0.1:
        found.append(
            f"Even a perfect correction leaves {name} predictable at {first.perfect:.2f} here: its "
            "errors of estimation are shared by all test rows of a context, and a model adds them "
            "up over the features. More training rows make them smaller."
        )
    is_bent = (rows["share"] > 0.02) & (rows["plain_share"] < 0.005) & (rows.index > 0)
    if len(bent := rows["table"][is_bent]):
        found.append(
            f"In {listed(bent)}, {name} explains more variance among rows with the same "
            "covariates than among all rows. That is usual where a correction took the "
            f"covariates' differences by {name} away with it."
        )
    for row in result.covariates.drop_duplicates("covariate").itertuples():
        if row.noise > row.chance + 0.1:
            found.append(
                f"A correction that is told {row.covariate} writes it into the features, since it "
                f"is unbalanced over {name}: pure noise then scores {row.noise:.2f}. Do not take "
                "its score after such a correction for a finding."
            )
    return found


def _table(title: str, rows: pd.DataFrame, more: list[Column]) -> TextTable:
    ends = zip(rows["ci_low"], rows["ci_high"], strict=True)
    columns = [
        Column("table", list(map(printable, rows["table"]))),
        Column("verdict", list(rows["verdict"])),
        Column("score", _decimals(rows["score"])),
        Column("interval", [f"{low:z.2f} to {high:z.2f}" for low, high in ends]),
        *more,
    ]
    return TextTable(printable(title), columns, [""] * len(rows), {}, n_names=2)


def _decimals(values: Iterable[float]) -> list[str]:
    return [f"{value:z.2f}" for value in values]


def _percents(values: Iterable[float]) -> list[str]:
    return ["" if np.isnan(value) else f"{value:z.1%}" for value in values]

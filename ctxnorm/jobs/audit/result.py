"""`audit` and its result."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from markupsafe import Markup

from ctxnorm.core.columns import Columns
from ctxnorm.core.messages import check_count, collect_warnings, listed, printable, warn
from ctxnorm.core.roles import Request
from ctxnorm.core.workers import one_thread
from ctxnorm.engine.options import Progress
from ctxnorm.jobs.audit.assembly import Auditor
from ctxnorm.jobs.audit.study import define_study
from ctxnorm.report.folder import new_run
from ctxnorm.report.outline import (
    PAGE,
    TERMINAL,
    Badge,
    Heading,
    Part,
    Picture,
    Sentences,
    TextColumn,
    TextTable,
)
from ctxnorm.report.result import Result
from ctxnorm.report.words import counted
from ctxnorm.statistics.measures import MEASURES

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: The covariates that the principal components are coloured by.
_MOST_COVARIATES = 3
_BADGES: dict[str, Badge] = {
    **dict.fromkeys(["removed", "kept"], "blue"),
    **dict.fromkeys(["reduced", "weakened", "suspect"], "orange"),
    **dict.fromkeys(["remains", "lost", "introduced"], "red"),
}


@dataclass(repr=False, eq=False)
class AuditResult(Result):
    """What `audit` found. Printing it gives a sentence for each table, then the scores.

    The original table is named "before". docs/audit.md explains every column.

    Attributes
    ----------
    summary : dict
        One sentence for each table, by its name.
    context : DataFrame
        For each table: the verdict, how well the context is predicted, and the references.
    covariates : DataFrame
        The same for each table and covariate.
    variance : DataFrame
        Each feature's share of variance due to the context, in each table.
    components : DataFrame
        The rows' first two principal components in each table.
    samples : DataFrame
        The context and covariates of those rows, indexed by their position in the original.
    run : dict
        The options, the data's hash, the library versions, and the notes and warnings.

    See Also
    --------
    audit : Returns this result.
    load_result : Reads a saved result.
    """

    summary: dict[str, str]
    context: pd.DataFrame
    covariates: pd.DataFrame
    variance: pd.DataFrame
    components: pd.DataFrame
    samples: pd.DataFrame
    run: dict[str, Any]

    kind = "audit"
    _tables = ("context.csv", "covariates.csv", "variance.csv", "components.csv", "samples.csv")
    _figures = ("scores", "variance", "components")
    _run_keys: ClassVar = {
        "summary": (),
        "data": ("context", "covariates", "split", "rows", "n_features", "n_contexts", "sha256"),
    }

    @property
    def answer(self) -> str:
        """What the original shows and what each correction did, in a line for each table."""
        return "\n".join(self.summary.values())

    def _question(self) -> str:
        data = self.run["data"]
        kept = f", and keep {' and '.join(data['covariates'])}" if data["covariates"] else ""
        return f"Did the correction remove {data['context']}{kept}?"

    def _outline(self, form: str) -> Iterator[Part]:
        data = self.run["data"]
        for at, (name, sentence) in enumerate(self.summary.items()):
            yield Sentences([sentence], "answer" if at else "note", indent=4, lead=name)
        if form == PAGE:
            sizes = {"row": "rows", "feature": "n_features", "context": "n_contexts"}
            yield Sentences([", ".join(counted(data[sizes[noun]], noun) for noun in sizes) + "."])
        yield Heading("scores", "What can be predicted")
        yield _scores_picture(data)
        yield from _score_tables(self)
        yield Sentences([_legend(self)], "legend")
        if form != TERMINAL:
            yield Sentences(self.run["warnings"], "warning")
        yield from (Sentences([caution], "warning") for caution in _cautions(self))
        yield from (Sentences([note], "note") for note in self.run["notes"])
        yield from _further_pictures(data)

    def _draw(self, name: str) -> "Figure":
        from ctxnorm.jobs.audit import figures

        data = self.run["data"]
        if name == "scores":
            return figures.scores_figure(self.context, self.covariates, data)
        if name == "variance":
            return figures.variance_figure(self.context, self.variance, data)
        samples = self.samples.iloc[:, : 1 + _MOST_COVARIATES]
        return figures.components_figure(self.components, samples)

    def _frames(self) -> dict[str, pd.DataFrame]:
        # A covariate may itself be named "row".
        index = "row"
        while index in self.samples:
            index += "_"
        return super()._frames() | {"samples.csv": self.samples.reset_index(names=index)}

    @classmethod
    def _restored(cls, run: dict[str, Any], **frames: Any) -> Self:
        samples = frames["samples"]
        frames["samples"] = samples.set_index(samples.columns[0]).rename_axis("row")
        return cls(run["summary"], **frames, run=run)


def audit(
    before: Any,
    after: Any,
    *,
    context: Columns,
    covariates: Columns = None,
    features: Columns = None,
    ignore: Columns = None,
    split: str | int | None = None,
    group: Columns = None,
    independent_rows: bool = False,
    real: Any = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> AuditResult:
    """Judge corrections of a table: is the context gone, and are the covariates still there?

    A correction that learned from the judged rows looks better than it is. Each score therefore
    stands beside that of a simulated perfect correction of the same rows, and `split` judges
    other rows. Rows without a context or covariate are left out, with a warning.

    Parameters
    ----------
    before : DataFrame of shape (n_samples, n_columns)
        The original features, the context and the covariates, from pandas, Polars or Arrow.
    after : DataFrame, array of shape (n_samples, n_features), or a list or dict of these
        The corrected features, from any tool. A dict names the tables. Columns are matched by
        name, and rows by name where both tables name them, or else by position.
    context : column or list of columns
        What should be gone, such as the site or batch. Several give their combinations.
    covariates : column or list of columns, optional
        What should be kept, such as age or diagnosis: numbers or categories.
    features, ignore : column or list of columns, optional
        By default every numeric column without another role is a feature.
    split : column, optional
        Marks rows as "train" or 0, and "test" or 1. Only the test rows are judged: the
        correction should have learned from the others.
    group : column or list of columns, optional
        The unit of independence, such as the subject where each has several rows. Its rows stay in
        one fold, and count as one observation in intervals and tests.
    independent_rows : bool, default=False
        Without a group, copies of a row and runs of similar consecutive rows are kept together,
        and the result says so. True states that every row stands alone.
    real : number or list, optional
        Values such as 0 or -999 that are measured. Otherwise one that lies far from the rest of
        its column is refused, as the mark of a gap.
    seed : int, default=0
        For the folds, the trees, the references and any sample. The order of rows matters only in
        finding runs.
    progress : callable, optional
        Called with the work done and the work in all.

    Returns
    -------
    result : AuditResult
        A sentence for each table, the scores behind it, and the figures.

    See Also
    --------
    ablate : Says whether a correction helps to predict a target.
    """
    check_count("seed", seed, least=0)
    request = Request(
        context=context,
        covariate=covariates,
        features=features,
        ignore=ignore,
        split=split,
        group=group,
        independent_rows=independent_rows,
        real=real,
    )
    random = np.random.default_rng(seed)
    # The matrices are small, and threads would spend their time waiting for each other.
    with collect_warnings() as warnings, one_thread():
        study = define_study(before, after, request, random)
        auditor = Auditor(study, random)
        found = auditor.run(progress or (lambda done, total: None))
    for message in warnings.values():
        warn(message)
    run = new_run(AuditResult.kind) | {
        "summary": found["summary"],
        "seed": int(seed),
        "data": {
            "context": study.context.name,
            "covariates": [covariate.name for covariate in study.covariates],
            "split": study.split,
            "group": study.group,
            "rows": int(study.is_judged.sum()),
            "n_features": len(study.features),
            "n_contexts": len(np.unique(study.context.values[study.is_judged])),
            "sha256": study.sha256,
        },
        "notes": auditor.notes(),
        "warnings": list(warnings.values()),
    }
    return AuditResult(**found, run=run)


def _score_tables(result: AuditResult) -> list[TextTable]:
    rows, data = result.context, result.run["data"]
    first = rows.iloc[0]
    beside = f"chance {first.chance:.2f}"
    shares = [TextColumn("share of variance", _percents(rows["share"]))]
    if data["covariates"]:
        beside += f", covariates alone {first.covariates_alone:.2f}"
    models = [TextColumn(name, _decimals(rows[name])) for name in ("linear", "trees")]
    title = (
        f"Predicting {data['context']}: balanced accuracy ({beside}, perfect correction "
        f"{first.perfect:.2f})"
    )
    tables = [_table(title, rows, [*models, *shares])]
    for name, rows in result.covariates.groupby("covariate", sort=False):
        first = rows.iloc[0]
        title = (
            f"Predicting {name}: {MEASURES[first.measure].label} (chance {first.chance:.2f}, "
            f"perfect correction {first.perfect:z.2f}, corrected noise {first.noise:z.2f})"
        )
        tables.append(_table(title, rows, []))
    return tables


def _legend(result: AuditResult) -> str:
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


def _cautions(result: AuditResult) -> list[str]:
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


def _scores_picture(data: dict[str, Any]) -> Picture:
    caption = (
        f"Five folds, the same for every table. For {data['context']}, the better of a linear "
        "model and extra trees"
    )
    if data["covariates"]:
        caption += (
            "; for a covariate, the linear model. Covariates that act on the features reveal "
            f"{data['context']} even after a perfect correction, so chance is not the aim"
        )
    description = "Each table's scores and intervals, as in the tables below"
    return Picture("scores", description, f"{caption}.")


def _further_pictures(data: dict[str, Any]) -> Iterator[Part]:
    yield Heading("variance", f"Variance due to {data['context']}")
    yield Picture(
        "variance",
        "Each feature's share of variance due to the context, in each table",
        Markup(
            "A dot is a feature; at most 600 are drawn, and <code>variance.csv</code> has all. The "
            "share that as many random groups would explain is taken off, so a share can be "
            "below 0."
        ),
    )
    caption = "Each table has its own components, of its standardized features. A dot is a sample."
    if len(data["covariates"]) > _MOST_COVARIATES:
        caption += f" The first {_MOST_COVARIATES} covariates are shown."
    yield Heading("components", "Principal components")
    yield Picture(
        "components",
        "The first two principal components of each table, coloured by the context and by "
        "covariates",
        f"{caption} Two components can hide an effect that the scores above find.",
    )


def _table(title: str, rows: pd.DataFrame, more: list[TextColumn]) -> TextTable:
    ends = zip(rows["ci_low"], rows["ci_high"], strict=True)
    columns = [
        TextColumn("table", list(map(printable, rows["table"]))),
        TextColumn("verdict", list(rows["verdict"]), badges=_BADGES),
        TextColumn("score", _decimals(rows["score"])),
        TextColumn("interval", [f"{low:z.2f} to {high:z.2f}" for low, high in ends]),
        *more,
    ]
    return TextTable(printable(title), columns, n_names=2)


def _decimals(values: Iterable[float]) -> list[str]:
    return [f"{value:z.2f}" for value in values]


def _percents(values: Iterable[float]) -> list[str]:
    return ["" if np.isnan(value) else f"{value:z.1%}" for value in values]

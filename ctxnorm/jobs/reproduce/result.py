"""What reproduced: each claim of the paper beside our figures, with a computed verdict."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
from markupsafe import Markup

from ctxnorm.engine.controls import NONE, is_control
from ctxnorm.jobs.ablate.result import AblationResult
from ctxnorm.jobs.ablate.verdict import HELPED
from ctxnorm.jobs.reproduce.paper import Claim, PaperStudy, beside_paper
from ctxnorm.report.folder import new_run
from ctxnorm.report.outline import (
    PAGE,
    Badge,
    Heading,
    Part,
    Picture,
    Sentences,
    TextColumn,
    TextTable,
)
from ctxnorm.report.result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

REPRODUCED = "reproduced"
WITHIN_CHANCE = "within chance"
LARGER_GAIN = "larger gain"
NOT_REPRODUCED = "not reproduced"

_BADGES: dict[str, Badge] = {
    REPRODUCED: "blue",
    WITHIN_CHANCE: "sky",
    LARGER_GAIN: "sky",
    NOT_REPRODUCED: "red",
}
_LEGEND = (
    "Reproduced: equal to the paper's figures, as it rounds them. Within chance: as near as other "
    "random splits or seeds come 95 times in 100. A figure that is further off is a larger gain, "
    "or else not reproduced."
)
_CLASSIFIERS = {"nn": "nearest neighbour", "mlr": "regression", "cascade": "cascade-correlation"}
_CLAIM_COLUMNS = [
    *("study", "claim", "classifier", "variant"),
    *("paper_none", "paper", "ours_none", "ours", "verdict"),
]
_KEY = ["classifier", "variant"]
# The paper gives whole percents.
_ROUNDING = 0.005
_Z = 1.96


@dataclass(repr=False, eq=False)
class ReproductionResult(Result):
    """What ``ctxnorm reproduce`` found. Printing it gives the claims, then each study's table.

    Attributes
    ----------
    claims : DataFrame
        For each claim: the accuracy without a strategy and with the variant, in the paper and
        here, and the verdict.
    accuracies : DataFrame
        For each study, classifier and variant: our accuracy with its interval and counts, the
        paper's figure, and how far from ours `chance` can put such a figure, at 95%.
    run : dict
        The answer, and each study's title and notes.
    """

    claims: pd.DataFrame
    accuracies: pd.DataFrame
    run: dict[str, Any]

    kind = "reproduction"
    _tables = ("claims.csv", "accuracies.csv")
    _figures = ("published",)
    _run_keys: ClassVar = {"answer": (), "data": ()}

    @property
    def answer(self) -> str:
        """Whether the paper's main claim reproduced, in a line for each data set."""
        return "\n".join(self.run["answer"])

    def _question(self) -> str:
        return "What of Turney (1993) reproduces?"

    def _outline(self, form: str) -> Iterator[Part]:
        yield Sentences(self.run["answer"], "answer", indent=4)
        if not self.claims.empty:
            yield claim_table(self.claims)
        yield Picture(
            "published",
            "Each accuracy that the paper gives, beside ours",
            "A line covers where other random splits or seeds would put the paper's figure 95 "
            "times in 100. Nearest neighbour on the vowels draws nothing at random.",
        )
        for name, rows in self.accuracies.groupby("study", sort=False):
            study = self.run["data"][name]
            yield Heading(name, study["title"])
            title = "Accuracy" if form == PAGE else study["title"]
            yield _combination_table(title, rows, with_counts=study["n_splits"] == 1)
            yield Sentences(study["notes"], "legend")
            if form == PAGE:
                link = Markup('<a href="{}/report.html">The tests and figures of this study</a>')
                yield Sentences([link.format(name)])

    def _draw(self, name: str) -> "Figure":
        from ctxnorm.jobs.reproduce.figures import published_figure

        return published_figure(self.accuracies)


def reproduction(results: Sequence[tuple[PaperStudy, AblationResult]]) -> ReproductionResult:
    """Judge the claims of these studies by their results. A claim that was not run is left out."""
    tables, claims, answer, data = [], [], [], {}
    for study, result in results:
        table = beside_paper(result.table, study.published).assign(
            correct=result.table["correct"],
            total=result.table["total"],
            chance=_reach_of_chance(result, study.published_splits),
        )
        table.insert(0, "study", study.name)
        tables.append(table)
        rows = table.set_index(_KEY)
        for claim in study.claims:
            if (claim.classifier, claim.variant) not in rows.index:
                continue
            before, after = (rows.loc[claim.classifier, name] for name in (NONE, claim.variant))
            verdict = judge(before, after)
            figures = before["paper"], after["paper"], before["accuracy"], after["accuracy"]
            text = f"{study.data.capitalize()}: {claim.text}"
            claims.append((study.name, text, claim.classifier, claim.variant, *figures, verdict))
            if claim is study.claims[0]:
                answer.append(_headline(study, result, claim, figures, verdict))
        data[study.name] = {
            "title": study.title,
            "n_splits": result.run["design"]["n_splits"],
            "notes": _notes(study, result),
        }
    run = {"answer": answer, "data": data, "notes": [], "warnings": []}
    return ReproductionResult(
        pd.DataFrame(claims, columns=_CLAIM_COLUMNS),
        pd.concat(tables, ignore_index=True),
        new_run(ReproductionResult.kind) | run,
    )


def judge(before: pd.Series, after: pd.Series) -> str:
    """The verdict on a claim, from the `accuracy`, `paper` and `chance` of none and its variant."""
    gain = after["accuracy"] - before["accuracy"]
    if np.isnan(after["paper"]):
        # The claim is that nothing changes.
        if np.isclose(gain, 0):
            return REPRODUCED
        is_near = abs(gain) <= np.hypot(before["chance"], after["chance"])
        return WITHIN_CHANCE if is_near else NOT_REPRODUCED
    misses = np.array([abs(row["accuracy"] - row["paper"]) for row in (before, after)])
    if (misses <= _ROUNDING).all():
        return REPRODUCED
    if (misses <= np.hypot([before["chance"], after["chance"]], _ROUNDING)).all():
        return WITHIN_CHANCE
    return LARGER_GAIN if gain > after["paper"] - before["paper"] > 0 else NOT_REPRODUCED


def claim_table(claims: pd.DataFrame) -> TextTable:
    """Each claim, the paper's figures, ours, and the verdict."""
    paper = [
        "no change" if np.isnan(row.paper) else f"{row.paper_none:.0%} to {row.paper:.0%}"
        for row in claims.itertuples()
    ]
    columns = [
        TextColumn("claim", claims["claim"].tolist()),
        TextColumn("paper", paper),
        TextColumn(
            "ours", [f"{row.ours_none:.1%} to {row.ours:.1%}" for row in claims.itertuples()]
        ),
        TextColumn("verdict", claims["verdict"].tolist(), badges=_BADGES),
    ]
    title = "Claim by claim: accuracy without any strategy, then with those named"
    return TextTable(title, columns, n_names=len(columns), legend=_LEGEND)


def _by_split(result: AblationResult) -> pd.Series:
    """The accuracy of each classifier and variant on each split."""
    predictions = result.predictions
    is_right = predictions["true"] == predictions["predicted"]
    return is_right.groupby([predictions[name] for name in (*_KEY, "fold")], observed=True).mean()


def _reach_of_chance(result: AblationResult, published_splits: int) -> np.ndarray:
    """For each row: how far ours may lie from a figure of one seed and so many other splits."""
    table, n_splits = result.table, result.run["design"]["n_splits"]
    variance = table["accuracy_sd"].fillna(0).to_numpy() ** 2 * (1 + 1 / table["seeds"].to_numpy())
    if n_splits > 1:
        of_splits = _by_split(result).groupby(_KEY).var()
        own = of_splits.reindex(pd.MultiIndex.from_frame(table[_KEY])).to_numpy()
        variance = variance + own * (1 / published_splits + 1 / n_splits)
    return np.asarray(_Z * np.sqrt(variance))


def _headline(
    study: PaperStudy, result: AblationResult, claim: Claim, figures: Sequence[float], verdict: str
) -> str:
    """The paper named this combination in advance, so its test needs no correction for others."""
    paper_none, paper, ours_none, ours = figures
    test = result.verdicts.set_index(_KEY).loc[claim.classifier, claim.variant]
    gain, low, high = (f"{100 * test[name]:+.1f}" for name in ("gain", "ci_low", "ci_high"))
    context = " and ".join(result.run["data"]["context"])
    helps = "helps" if test["verdict"] == HELPED else "is not shown to help"
    return (
        f"{study.data.capitalize()}: {verdict}. All three strategies take "
        f"{_CLASSIFIERS[claim.classifier]} from {ours_none:.1%} to {ours:.1%}; the paper has "
        f"{paper_none:.0%} to {paper:.0%}. Knowing the {context} {helps}: it adds {gain} points to "
        f"the same steps without it (95% interval {low} to {high}, p = {test['p_value']:.2g})."
    )


def _notes(study: PaperStudy, result: AblationResult) -> list[str]:
    notes = []
    for row in result.table.drop_duplicates("classifier").query("seeds > 1").itertuples():
        name = _CLASSIFIERS.get(row.classifier, row.classifier)
        notes.append(f"Ours for {name} is the mean of {row.seeds} seeds.")
    size, n_splits = study.published_splits, result.run["design"]["n_splits"]
    if size > 1 and not study.claims:
        notes.append(
            f"This is the paper's protocol, but {size} splits are too few to judge a claim."
        )
    for claim in study.claims[:1]:
        if n_splits >= 2 * size > 2 and claim.classifier in set(result.table["classifier"]):
            scores = _by_split(result)[claim.classifier, claim.variant].to_numpy()
            means = scores[: n_splits // size * size].reshape(-1, size).mean(axis=1)
            notes.append(
                f"Taken {size} splits at a time, as in the paper, {_CLASSIFIERS[claim.classifier]} "
                f"with all three strategies scores from {means.min():.1%} to {means.max():.1%}. "
                f"The first {size} give {means[0]:.1%}."
            )
    return notes


def _combination_table(title: str, rows: pd.DataFrame, *, with_counts: bool) -> TextTable:
    """Each combination of strategies, then the controls, for each classifier."""
    variants = rows["variant"].unique().tolist()
    columns = [TextColumn("strategies", variants)]
    for classifier, own in rows.groupby("classifier", sort=False):
        own, over = (
            own.set_index("variant").reindex(variants),
            _CLASSIFIERS.get(classifier, classifier),
        )
        if own["paper"].notna().any():
            columns.append(TextColumn("paper", _percents(own["paper"], ".0%"), over))
        columns.append(TextColumn("ours", _percents(own["accuracy"], ".1%"), over))
        if with_counts:
            counts = [f"{row.correct:.0f}/{row.total:.0f}" for row in own.itertuples()]
            columns.append(TextColumn("correct", counts, over))
    first_control = next((at for at, name in enumerate(variants) if is_control(name)), None)
    legend = "A control shows what is gained without the real context, or from it alone."
    return TextTable(title, columns, first_control=first_control, legend=legend)


def _percents(shares: pd.Series, form: str) -> list[str]:
    return ["" if np.isnan(share) else format(share, form) for share in shares]

"""The paper's vowel and hepatitis experiments, and our accuracies beside its figures."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from sklearn.model_selection import ShuffleSplit

from ctxnorm.core.columns import as_list
from ctxnorm.core.messages import nearest_names
from ctxnorm.datasets import load_hepatitis, load_vowel
from ctxnorm.engine.controls import is_control
from ctxnorm.jobs.ablate.result import AblationResult, ablate
from ctxnorm.report.result import save_folder
from ctxnorm.report.style import BLUE, GREY, VERMILION, figure_files, new_figure, styled

_ALL_CLASSIFIERS = ["nn", "mlr", "cascade"]

#: Accuracy by (classifier, variant). Variants whose figure we have not seen are absent.
Published = dict[tuple[str, str], float]

# Turney's (1993) figures are shown beside ours, and nothing is computed from them.
_PUBLISHED_VOWEL: Published = {
    ("nn", "none"): 0.56,
    ("nn", "weight"): 0.58,
    ("nn", "expand"): 0.55,
    ("nn", "normalize"): 0.58,
    ("nn", "normalize+weight+expand"): 0.66,
    ("cascade", "none"): 216 / 462,
    ("cascade", "normalize+weight+expand"): 236 / 462,
}
_PUBLISHED_HEPATITIS: Published = {
    ("nn", "none"): 0.71,
    ("nn", "weight"): 0.71,
    ("nn", "expand"): 0.71,
    ("nn", "normalize"): 0.83,
    ("nn", "normalize+weight+expand"): 0.84,
}


@dataclass(frozen=True)
class PaperStudy:
    """One call of `ablate`, and the paper's figures for it."""

    name: str
    title: str
    load: Callable[[], pd.DataFrame]
    arguments: dict[str, Any]
    published: Published

    @property
    def data(self) -> str:
        return self.name.partition("-")[0]

    def run(self, **changes: Any) -> AblationResult:
        """Run the study. Keywords replace or add to its arguments of `ablate`."""
        result = ablate(self.load(), **self.arguments | changes)
        if changes.keys() <= {"jobs", "progress"}:
            result.run["command"] = f"ctxnorm reproduce {self.data}"
        return result

    def describe(self, result: AblationResult) -> str:
        comparison = _comparison_text(beside_paper(result.table, self.published))
        return "\n".join([self.title, "=" * len(self.title), "", repr(result), "", comparison])

    def save(self, result: AblationResult, parent: Path, *, jobs: int = 1) -> Path:
        """Write the result folder, with the comparison as paper.csv, paper.png and paper.pdf."""
        comparison = beside_paper(result.table, self.published)
        extra = figure_files("paper", _comparison_figure(comparison, self.title))
        extra["paper.csv"] = comparison.to_csv(index=False, lineterminator="\n").encode()
        return save_folder(result, parent / self.name, extra=extra, jobs=jobs)


def _hepatitis(name: str, n_splits: int, classifiers: list[str]) -> PaperStudy:
    arguments = {
        "target": "class",
        "context": "age",
        "bins": 5,
        "ignore": "sex",
        "cv": ShuffleSplit(n_splits, train_size=100, test_size=55, random_state=0),
        "classifier": classifiers,
    }
    title = f"Hepatitis: {n_splits} random splits of 100 training and 55 test patients"
    return PaperStudy(name, title, load_hepatitis, arguments, _PUBLISHED_HEPATITIS)


VOWEL = PaperStudy(
    "vowel",
    "Vowel: 8 training speakers, 7 test speakers",
    load_vowel,
    {
        "target": "vowel",
        "context": "speaker",
        "expand": "sex",
        "split": "split",
        "group": "speaker",
        "classifier": _ALL_CLASSIFIERS,
        "classifier_seeds": 5,
    },
    _PUBLISHED_VOWEL,
)
HEPATITIS = _hepatitis("hepatitis", 10, _ALL_CLASSIFIERS)
HEPATITIS_LONG = _hepatitis("hepatitis-long", 200, ["nn", "mlr"])
STUDIES = (VOWEL, HEPATITIS, HEPATITIS_LONG)


def choose_studies(names: list[str] | None) -> list[PaperStudy]:
    """The studies on the named data sets, or all of them."""
    known = list(dict.fromkeys(study.data for study in STUDIES))
    chosen = [name.casefold() for name in as_list(names)] or known
    for name in chosen:
        if name not in known:
            raise ValueError(f"There is no study {name!r}; {nearest_names(name, known)}.")
    return [study for study in STUDIES if study.data in chosen]


def beside_paper(table: pd.DataFrame, published: Published) -> pd.DataFrame:
    """Our accuracy and interval for every row, and the paper's figure where we have one."""
    keys = zip(table["classifier"], table["variant"], strict=True)
    ours = table[["classifier", "variant", "accuracy", "ci_low", "ci_high"]]
    return ours.assign(paper=[published.get(key, np.nan) for key in keys])


def _comparison_text(comparison: pd.DataFrame) -> str:
    lines = ["Beside the figures published by Turney (1993):"]
    lines += [
        f"  {row.classifier:<8} {row.variant:<24} paper {row.paper:.0%}   ours {row.accuracy:.1%}"
        for row in comparison.dropna(subset="paper").itertuples()
    ]
    return "\n".join(lines)


@styled()
def _comparison_figure(comparison: pd.DataFrame, title: str) -> Figure:
    panels = comparison.groupby("classifier", sort=False)
    figure = new_figure(2.2 + 2.6 * len(panels), 4.4)
    axes = figure.subplots(1, len(panels), sharex=True, sharey=True, squeeze=False)[0]
    for panel, (classifier, rows) in zip(axes, panels, strict=True):
        rows = rows.reset_index(drop=True)
        controls = rows["variant"].map(is_control)
        for label, part, colour, marker in (
            ("ours, with 95% interval", rows[~controls], BLUE, "o"),
            ("controls, which use no real context", rows[controls], GREY, "s"),
        ):
            margins = [part["accuracy"] - part["ci_low"], part["ci_high"] - part["accuracy"]]
            style = {"color": colour, "marker": marker, "markersize": 4, "linestyle": ""}
            panel.errorbar(part["accuracy"], part.index, xerr=margins, label=label, **style)
        panel.scatter(
            rows["paper"],
            rows.index,
            s=60,
            marker="D",
            facecolors="none",
            edgecolors=VERMILION,
            label="published by Turney (1993)",
            zorder=3,
        )
        panel.axhline(controls.idxmax() - 0.5, color=GREY, linewidth=0.5)
        panel.set_yticks(rows.index, rows["variant"])
        panel.set(title=classifier, xlabel="accuracy", ylim=(len(rows) - 0.4, -0.6))
        panel.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        panel.grid(axis="x")
    figure.suptitle(title)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure

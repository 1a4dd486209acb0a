"""The paper's vowel and hepatitis experiments."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.model_selection import ShuffleSplit

from ctxnorm.core.columns import as_list
from ctxnorm.core.messages import nearest_names
from ctxnorm.datasets import load_hepatitis, load_vowel
from ctxnorm.jobs.ablate.result import AblationResult, ablate
from ctxnorm.jobs.reproduce import published
from ctxnorm.jobs.reproduce.comparison import beside_paper, comparison_figure, comparison_text
from ctxnorm.report.folder import save_folder
from ctxnorm.report.style import figure_files
from ctxnorm.report.text import as_text

_ALL_CLASSIFIERS = ["nn", "mlr", "cascade"]


@dataclass(frozen=True)
class Study:
    """One call of `ablate`, and the paper's figures for it."""

    name: str
    title: str
    load: Callable[[], pd.DataFrame]
    arguments: dict[str, Any]
    published: published.Published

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
        comparison = comparison_text(beside_paper(result.table, self.published))
        return "\n".join([self.title, "=" * len(self.title), "", as_text(result), "", comparison])

    def save(self, result: AblationResult, parent: Path, *, jobs: int = 1) -> Path:
        """Write the result folder, with the comparison as paper.csv, paper.png and paper.pdf."""
        comparison = beside_paper(result.table, self.published)
        extra = figure_files("paper", comparison_figure(comparison, self.title))
        extra["paper.csv"] = comparison.to_csv(index=False, lineterminator="\n").encode()
        return save_folder(result, parent / self.name, extra=extra, jobs=jobs)


def _hepatitis(name: str, n_splits: int, classifiers: list[str]) -> Study:
    arguments = {
        "target": "class",
        "context": "age",
        "bins": 5,
        "ignore": "sex",
        "cv": ShuffleSplit(n_splits, train_size=100, test_size=55, random_state=0),
        "classifier": classifiers,
    }
    title = f"Hepatitis: {n_splits} random splits of 100 training and 55 test patients"
    return Study(name, title, load_hepatitis, arguments, published.HEPATITIS)


VOWEL = Study(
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
    published.VOWEL,
)
HEPATITIS = _hepatitis("hepatitis", 10, _ALL_CLASSIFIERS)
HEPATITIS_LONG = _hepatitis("hepatitis-long", 200, ["nn", "mlr"])
STUDIES = (VOWEL, HEPATITIS, HEPATITIS_LONG)


def choose_studies(names: list[str] | None) -> list[Study]:
    """The studies on the named data sets, or all of them."""
    known = list(dict.fromkeys(study.data for study in STUDIES))
    chosen = [name.casefold() for name in as_list(names)] or known
    for name in chosen:
        if name not in known:
            raise ValueError(f"There is no study {name!r}; {nearest_names(name, known)}.")
    return [study for study in STUDIES if study.data in chosen]

"""The flags of the commands, each with its help."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Texts = list[str] | None

File = Annotated[Path, Argument(help="A CSV, TSV (also gzipped), Parquet or xlsx file.")]
Target = Annotated[str, Option(metavar="COL", help="The class.")]
Context = Annotated[
    list[str], Option(metavar="COL", help="What features are normalized by. May repeat.")
]
Bins = Annotated[
    Texts, Option(metavar="[COL=]N", help="Cut a numeric context into N intervals of equal count.")
]
Expand = Annotated[
    Texts, Option(metavar="COL", help="What expansion adds. By default the context. May repeat.")
]
Features = Annotated[
    Texts, Option(metavar="COL", help="By default every column with no other role. May repeat.")
]
Ignore = Annotated[Texts, Option(metavar="COL", help="A column that is no feature. May repeat.")]

Split = Annotated[
    str | None, Option(metavar="COL", help="Marks each row as train or 0, and test or 1.")
]
Group = Annotated[
    Texts,
    Option(metavar="COL", help="The unit of independence: its rows stay on one side of a split."),
]
HoldoutContexts = Annotated[bool, Option("--holdout-contexts", help="Make the context the group.")]
Folds = Annotated[int, Option(metavar="N", help="Folds of rows, or of whole groups.")]
Repeats = Annotated[int, Option(metavar="N", help="How often to draw the folds.")]
Seed = Annotated[int, Option(metavar="N", help="For everything that is drawn at random.")]

Classifier = Annotated[
    Texts,
    Option(
        metavar="NAME",
        help="nn, mlr, cascade, auto, or an import path such as 'sklearn.svm.SVC(C=10)'. "
        "By default nn and mlr. May repeat.",
    ),
]
ClassifierSeeds = Annotated[
    int, Option(metavar="N", help="Fit a classifier that draws random numbers N times.")
]
K = Annotated[int | None, Option("--k", metavar="N", help="The neighbours of nn. By default 1.")]
Metric = Annotated[
    str | None,
    Option(metavar="NAME", help="The distance of nn: manhattan (default), euclidean or chebyshev."),
]
SameClassMix = Annotated[
    bool,
    Option(
        "--same-class-mix",
        help="State that every context holds the classes in the training proportions.",
    ),
]
Scoring = Annotated[
    str, Option(metavar="NAME", help="The measure that is tested: accuracy or balanced_accuracy.")
]

Strategy = Annotated[
    Texts,
    Option(
        metavar="NAME",
        help="select, adjust, FILE.py:CLASS or an installed plug-in joins normalize, weight and "
        "expand. Naming any of those three, or none, runs just what is named. May repeat.",
    ),
]
Method = Annotated[
    str, Option(metavar="NAME", help="zscore, center, minmax, robust, quantile or mixture.")
]
Regressor = Annotated[
    str | None,
    Option(metavar="NAME", help="Treat the context as continuous: linear, nn or an import path."),
]
Shrinkage = Annotated[
    str | None,
    Option(metavar="X", help="Pull small contexts toward the pool: a number of rows, or auto."),
]
Baseline = Annotated[
    str | None, Option(metavar="LABEL", help="Take the statistics from this class's training rows.")
]
BaselineFile = Annotated[
    Path | None,
    Option(metavar="FILE", help="Take the statistics from these rows, which are not classified."),
]
Unseen = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="What a context that is not in training gets: estimate (from its own unlabelled "
        "rows; the default without a baseline), global or error.",
    ),
]

Jobs = Annotated[int, Option(metavar="N", help="Worker processes; -1 for all cores.")]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run the splits on this Dask cluster.")
]

Sep = Annotated[str | None, Option(metavar="C", help="The separator, where it is ambiguous.")]
Decimal = Annotated[str | None, Option(metavar="C", help="The decimal mark: '.' or ','.")]
Encoding = Annotated[str | None, Option(metavar="NAME", help="By default UTF-8.")]
SkipRows = Annotated[int | None, Option(metavar="N", help="The lines above the header.")]
Sheet = Annotated[str | None, Option(metavar="NAME", help="The sheet of an xlsx file.")]
Na = Annotated[
    Texts, Option(metavar="TEXT", help="More text that means a missing value. May repeat.")
]


def parse_bins(given: Texts) -> int | dict[str, int] | None:
    """One number for all numeric context columns, or a number for each named column.

    >>> parse_bins(["5"]), parse_bins(["age=5", "a=b=2"])
    (5, {'age': 5, 'a=b': 2})
    """
    counts = {}
    for text in given or []:
        name, _, count = text.rpartition("=")
        if not count.strip().isdecimal() or (not name and len(given or []) > 1):
            raise ValueError(f"--bins takes one N, or COL=N for each column; got {text!r}.")
        counts[name] = int(count)
    return counts.get("", counts or None)


def parse_shrinkage(text: str) -> float | str:
    try:
        return "auto" if text.casefold() == "auto" else float(text)
    except ValueError:
        raise ValueError(f"--shrinkage takes a number of rows, or auto; got {text!r}.") from None

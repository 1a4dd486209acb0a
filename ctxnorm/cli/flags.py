"""The flags of the commands, each declared once with its help and its default."""

from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

REQUIRED = Parameter.empty
Texts = list[str] | None


def flag(
    name: str, metavar: str | None, help: str, kind: Any = str | None, default: Any = None
) -> Parameter:
    """An option, as the keyword parameter from which Typer builds it."""
    annotation = Annotated[kind, Option(f"--{name.replace('_', '-')}", metavar=metavar, help=help)]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


_File = Annotated[Path, Argument(help="A CSV, TSV (also gzipped), Parquet or xlsx file.")]
FILE = Parameter("file", Parameter.KEYWORD_ONLY, annotation=_File)
TARGET = flag("target", "COL", "The class; for ablate also a numeric outcome.", str, REQUIRED)
CONTEXT = flag(
    "context", "COL", "What features are normalized by. May repeat.", list[str], REQUIRED
)
BINS = flag(
    "bins", "[COL=]N", "Cut a context of numbers or dates into N intervals of equal count.", Texts
)
EXPAND = flag("expand", "COL", "What expansion adds. By default the context. May repeat.", Texts)
FEATURES = flag(
    "features",
    "COL",
    "By default every column with no other role. May repeat, and hold * or ?.",
    Texts,
)
IGNORE = flag("ignore", "COL", "A column that is no feature. May repeat, and hold * or ?.", Texts)
COVARIATE = flag("covariate", "COL", "What harmonizing must keep, such as age. May repeat.", Texts)
OUT_FILE = flag("out", "FILE", "Its suffix decides its format.", Path, REQUIRED)
UNSEEN = flag(
    "unseen",
    "NAME",
    "What a context that is not in training gets: estimate (from its own unlabelled "
    "rows; the default without a baseline), global or error.",
)
SEED = flag("seed", "N", "For everything that is drawn at random.", int, 0)

CORRECTING = [
    BINS,
    FEATURES,
    IGNORE,
    flag("target", "COL", "The class, which is left as it is."),
    flag("split", "COL", "Learn only from rows marked train or 0."),
    flag("save_model", "FILE", "Keep the correction, for ctxnorm apply.", Path | None),
]
SPLITTING = [
    flag("split", "COL", "Marks each row as train or 0, and test or 1."),
    flag("group", "COL", "The unit of independence: its rows stay on one side of a split.", Texts),
    flag("holdout_contexts", None, "Make the context the group.", bool, False),
    flag("time", "COL", "Numbers or dates: train on the past only, and test on what follows."),
    flag("folds", "N", "Folds of rows or of whole groups, or test blocks in time.", int, 5),
    flag("repeats", "N", "How often to draw the folds.", int, 1),
    SEED,
]
COMPARING = [
    flag(
        "classifier",
        "NAME",
        "nn, mlr, logistic, cascade, auto, or an import path such as 'sklearn.svm.SVC(C=10)'. "
        "By default nn and mlr. May repeat.",
        Texts,
    ),
    flag("classifier_seeds", "N", "Fit a classifier that draws random numbers N times.", int, 1),
    flag("k", "N", "The neighbours of nn. By default 1.", int | None),
    flag("metric", "NAME", "The distance of nn: manhattan (default), euclidean or chebyshev."),
    flag(
        "same_class_mix",
        None,
        "State that every context holds the classes in the training proportions.",
        bool,
        False,
    ),
    flag(
        "scoring",
        "NAME",
        "The measure that is tested: accuracy, balanced_accuracy, roc_auc, average_precision, "
        "f1_macro or log_loss; for a numeric outcome r2 (its default), mae or rmse.",
        str,
        "accuracy",
    ),
    flag("task", "NAME", "classify or regress. By default a clear measurement is regressed."),
    flag(
        "strategy",
        "NAME",
        "harmonize, align, select, adjust, FILE.py:CLASS or an installed plug-in joins normalize, "
        "weight and expand. Naming any of those three, or none, runs just what is named. "
        "May repeat.",
        Texts,
    ),
]
NORMALIZER = [
    flag("method", "NAME", "zscore, center, minmax, robust, quantile or mixture.", str, "zscore"),
    flag("regressor", "NAME", "Treat the context as continuous: linear, nn or an import path."),
    flag("shrinkage", "X", "Pull small contexts toward the pool: a number of rows, or auto."),
    flag(
        "baseline",
        "LABEL",
        "Take the statistics from this class's training rows. May repeat.",
        Texts,
    ),
    flag(
        "baseline_file",
        "FILE",
        "Take the statistics from these rows, which are not classified.",
        Path | None,
    ),
    UNSEEN,
]
RUNNING = [
    flag("jobs", "N", "Worker processes; -1 for all cores.", int, 1),
    flag("scheduler", "ADDRESS", "Run the splits on this Dask cluster."),
]
READING = [
    flag("sep", "C", "The separator, where it is ambiguous."),
    flag("decimal", "C", "The decimal mark: '.' or ','."),
    flag("encoding", "NAME", "By default UTF-8."),
    flag("skip_rows", "N", "The lines above the header.", int | None),
    flag("sheet", "NAME", "The sheet of an xlsx file."),
    flag("na", "TEXT", "More text that means a missing value. May repeat.", Texts),
    flag("transpose", None, "The samples are in columns, and the variables in rows.", bool, False),
    flag(
        "samples", "FILE", "A sample sheet, joined by the names in its first column.", Path | None
    ),
]


def among(group: list[Parameter], *names: str) -> list[Parameter]:
    return [each for each in group if each.name in names]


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

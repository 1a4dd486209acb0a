"""Choosing k and the metric by cross-validation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from scipy.sparse import issparse
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, StratifiedKFold, check_cv
from sklearn.pipeline import make_pipeline

from ctxnorm.classifiers.inputs import read_queries, read_training
from ctxnorm.classifiers.neighbors import NearestNeighborClassifier
from ctxnorm.core.columns import as_list
from ctxnorm.core.containers import familiar
from ctxnorm.core.dependence import find_dependence
from ctxnorm.core.messages import check_count, printable
from ctxnorm.core.out_of_fold import Recipe, out_of_fold, rows_of
from ctxnorm.kernels.neighbors import Metric, NeighborBlock
from ctxnorm.knn.drawing import add_legend, canvas, look
from ctxnorm.report.style import BLACK, styled
from ctxnorm.statistics.splitters import Split, check_splits

_DEFAULT_MAX_K = 25


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class NeighborChoice:
    """What `choose_neighbors` found.

    Attributes
    ----------
    table : DataFrame
        A row for each ``metric`` and ``k``: ``correct`` of ``total`` test rows over all splits,
        their ratio ``accuracy``, and ``fold_sd``, the sample deviation of the splits' accuracies.
    best_k : int
        The chosen number of neighbours.
    best_metric : str
        The chosen metric's name in the table.
    best_accuracy : float
        Optimistic, since the same test rows chose the winner and scored it.
    best_estimator : NearestNeighborClassifier, or a pipeline if there was preprocessing
        Fitted on all rows.
    note : str
        Says so if copies or runs of rows were kept together, and is otherwise empty.

    See Also
    --------
    ctxnorm.knn.choose_neighbors : Returns this result.
    """

    table: pd.DataFrame
    best_k: int
    best_metric: str
    best_accuracy: float
    best_estimator: Any
    note: str = ""

    def __repr__(self) -> str:
        summary = (
            f"Best of {len(self.table)}: k = {self.best_k}, {printable(self.best_metric)}, "
            f"{self.best_accuracy:.1%} by cross-validation.\n"
            "That score is optimistic: test the choice on rows that had no part in it."
        )
        return f"{summary}\n{self.note}" if self.note else summary

    @styled()
    def plot(self, *, ax: Axes | None = None) -> Figure:
        """Accuracy against k, a line for each metric, with the choice ringed.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw, instead of on a new figure.

        Returns
        -------
        figure : matplotlib.figure.Figure
            Write it to a file with its ``savefig``.
        """
        figure, ax = canvas(ax)
        entries: list[tuple[Any, Any]] = []
        for number, (name, rows) in enumerate(self.table.groupby("metric", sort=False)):
            # Hollow markers, since lines often coincide.
            (line,) = ax.plot(rows["k"], rows["accuracy"], ms=5, mfc="none", lw=1, **look(number))
            entries.append((line, name))
        ring = ax.scatter(
            self.best_k, self.best_accuracy, s=150, facecolors="none", edgecolors=BLACK, zorder=3
        )
        add_legend(ax, [*entries, (ring, f"chosen: k = {self.best_k}")])
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        ax.yaxis.set_major_formatter(PercentFormatter(1))
        ax.grid(axis="y")
        ax.set(xlabel="neighbours, k", ylabel="cross-validated accuracy")
        ax.set_title("Accuracy against k (the best score is optimistic)")
        return figure


def choose_neighbors(
    X: Any,
    *,
    y: Any,
    k: int | Sequence[int] | None = None,
    metric: Metric | Sequence[Metric] | Mapping[str, Metric] = ("manhattan", "euclidean"),
    p: float = 2,
    weights: str = "uniform",
    preprocessing: Any = None,
    cv: Any = 5,
    groups: Any = None,
    random_state: int | None = 0,
    independent_rows: bool = False,
) -> NeighborChoice:
    """Score every k with every metric on the same splits, and fit the best to all rows.

    The best has the most correct test rows. A tie goes to the larger k, whose boundary is
    smoother, then to the metric listed first. The best score is optimistic.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        The rows: numbers with no gaps, or anything that `preprocessing` turns into those.
    y : array-like of shape (n_samples,)
        Each row's class.
    k : int or sequence of int, optional
        The numbers of neighbours to try. By default 1 to 25, or to the size of the smallest
        training set if that is less.
    metric : str, callable, or a sequence or dict of these, default=("manhattan", "euclidean")
        The distances to try. A dict gives their names in the table.
    p : float, default=2
        The power of the Minkowski metric.
    weights : {"uniform", "distance"}, default="uniform"
        With "distance" a vote counts 1 / distance.
    preprocessing : transformer or pipeline of them, optional
        A copy is fitted on the training rows of each split.
    cv : int, scikit-learn splitter, or (training, test) pairs of positions, default=5
        A number gives shuffled folds: of whole groups if there are any, otherwise stratified.
    groups : array-like of shape (n_samples,), optional
        A split with one group on both sides is an error.
    random_state : int or None, default=0
        Seeds the folds where `cv` is a number.
    independent_rows : bool, default=False
        Where `cv` is a number and there are no groups, copies of a row and runs of similar
        consecutive rows are kept together, and the result says so. True states that every row
        stands alone.

    Returns
    -------
    choice : NeighborChoice
        The table of scores, the best setting, and a classifier fitted with it.

    See Also
    --------
    NearestNeighborClassifier : The classifier whose settings are chosen.
    ctxnorm.knn.plot_regions : Draws what a setting decides.

    Examples
    --------
    >>> X, y = [[0], [1], [2], [3], [10], [11], [12], [13]], list("aaaabbbb")
    >>> choose_neighbors(X, y=y, k=[1, 3], cv=2)
    Best of 4: k = 3, manhattan, 100.0% by cross-validation.
    That score is optimistic: test the choice on rows that had no part in it.
    """
    models = {
        name: NearestNeighborClassifier(metric=each, p=p, weights=weights)
        for name, each in _named(metric).items()
    }
    if preprocessing is not None and not hasattr(preprocessing, "fit_transform"):
        raise ValueError(
            f"preprocessing must be a transformer; got {type(preprocessing).__name__}."
        )
    # Checked whole, so that an error counts rows as the user does. Preprocessing may mend X.
    checked = X if preprocessing is None else np.zeros((np.shape(X)[0], 1))
    _, classes, codes = read_training(NearestNeighborClassifier(), checked, y)
    labels = classes[codes]
    is_free = groups is None and isinstance(cv, Integral) and not independent_rows
    found = find_dependence(familiar(X), codes) if is_free and not issparse(X) else None
    if found is not None:
        check_count("cv", cv, least=2)
        groups, cv = found.codes, min(cv, found.codes.max() + 1)
    folds = _folds(X, labels, cv, groups, random_state)
    ks = _candidates(k, min(len(train) for train, _ in folds))

    steps = [] if preprocessing is None else [("preprocessing", preprocessing)]
    recipes = [Recipe(model, steps, partial(_winners, ks=ks)) for model in models.values()]
    answers = out_of_fold(recipes, folds, rows_of(X, labels))
    correct = np.array(
        [
            [(own[number] == labels[test, None]).sum(axis=0) for own in answers]
            for number, (_, test) in enumerate(folds)
        ]
    )

    table = _tabulate(correct, np.array([len(test) for _, test in folds]), list(models), ks)
    leaders = table[table["correct"] == table["correct"].max()]
    best = table.loc[leaders["k"].idxmax()]
    estimator = clone(models[best["metric"]]).set_params(n_neighbors=int(best["k"]))
    if preprocessing is not None:
        estimator = make_pipeline(clone(preprocessing), estimator)
    return NeighborChoice(
        table=table,
        best_k=int(best["k"]),
        best_metric=best["metric"],
        best_accuracy=float(best["accuracy"]),
        best_estimator=estimator.fit(X, labels),
        note="" if found is None else found.note,
    )


def _named(metric: Any) -> dict[str, Metric]:
    if isinstance(metric, Mapping):
        named = dict(metric)
    else:
        named = {}
        for each in as_list(metric):
            name = getattr(each, "__name__", str(each))
            if named.setdefault(name, each) != each:
                raise ValueError(f"Two metrics are named {name!r}: label them in a dict.")
    if not named:
        raise ValueError("metric must name at least one metric.")
    return named


def _folds(X: Any, y: np.ndarray, cv: Any, groups: Any, random_state: int | None) -> list[Split]:
    """Training and test positions, drawn once, since a splitter may shuffle anew on each call."""
    if groups is not None:
        groups = np.asarray(groups)
        if groups.shape != y.shape:
            raise ValueError(
                f"groups needs one value for each of the {len(y)} rows; got shape {groups.shape}."
            )
        if pd.isna(groups).any():
            raise ValueError(f"groups has no value in row {pd.isna(groups).argmax()}.")
    if cv is None or isinstance(cv, Integral):
        check_count("cv", cv, least=2)
        kind = StratifiedKFold if groups is None else GroupKFold
        cv = kind(cv, shuffle=True, random_state=random_state)
    rows = np.arange(len(y))
    folds = [Split(rows[train], rows[test]) for train, test in check_cv(cv).split(X, y, groups)]
    check_splits(folds, rows, None if groups is None else pd.Categorical(groups))
    return folds


def _candidates(k: Any, available: int) -> list[int]:
    if k is None:
        return list(range(1, min(_DEFAULT_MAX_K, available) + 1))
    values = k if isinstance(k, range) else as_list(k)
    if not values:
        raise ValueError("k must hold at least one number.")
    for each in values:
        check_count("k", each, least=1)
        if each > available:
            raise ValueError(
                f"k={each} is more than the {available} rows of the smallest training set."
            )
    return sorted({int(each) for each in values})


def _winners(model: NearestNeighborClassifier, X: Any, ks: list[int]) -> np.ndarray:
    """The classes for each k, from one search: a smaller k's voters are among the largest's."""
    queries = read_queries(model, X)
    winners = np.empty((len(queries), len(ks)), dtype=np.intp)
    for block in model._search(model._train, queries, ks[-1]):
        for position, k in enumerate(ks):
            winners[block.rows, position] = model._vote(_narrowed(block, k))[1]
    return np.asarray(model.classes_[winners])


def _narrowed(block: NeighborBlock, k: int) -> NeighborBlock:
    owners = block.owners()
    kept = block.distances <= block.distances[block.offsets[:-1] + k - 1][owners]
    offsets = np.searchsorted(owners[kept], np.arange(block.n_queries + 1))
    return NeighborBlock(block.rows, offsets, block.indices[kept], block.distances[kept])


def _tabulate(
    correct: np.ndarray, sizes: np.ndarray, names: list[str], ks: list[int]
) -> pd.DataFrame:
    by_fold = pd.DataFrame(correct.reshape(len(sizes), -1))
    table = pd.MultiIndex.from_product([names, ks], names=["metric", "k"]).to_frame(index=False)
    return table.assign(
        correct=by_fold.sum(),
        total=sizes.sum(),
        accuracy=by_fold.sum() / sizes.sum(),
        fold_sd=by_fold.div(sizes, axis=0).std(),
    )

"""`compare` and its result."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from ctxnorm.core.containers import inner_output
from ctxnorm.core.messages import check_choice
from ctxnorm.engine.options import Progress, Running
from ctxnorm.jobs.compare.assembly import run_comparison
from ctxnorm.jobs.compare.suite import Suite, entries, read_suite

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FIGURES = ("ranks", "gains")
TABLES = ("scores", "tests", "ranks", "times")


@dataclass(repr=False, eq=False)
class ComparisonResult:
    """What `compare` found. Printing it gives the answer, the ranks and the scores.

    docs/comparing.md explains every column.

    Attributes
    ----------
    scores : DataFrame
        Each method's score on each table, its interval, and its gain over the baseline.
    tests : DataFrame
        Friedman's test, Wilcoxon's between methods, and the paired tests on each table.
    ranks : DataFrame
        Each method's mean rank, and its wins, ties, losses and worst loss against the baseline.
    times : DataFrame
        The seconds that each method took on each table.
    run : dict
        The answer, the options, the data's hashes, the library versions, notes and warnings.
    n_reused : int
        How many fits were taken from an earlier run.

    See Also
    --------
    compare : Returns this result.
    """

    scores: pd.DataFrame
    tests: pd.DataFrame
    ranks: pd.DataFrame
    times: pd.DataFrame
    run: dict[str, Any]
    n_reused: int = 0

    @property
    def answer(self) -> str:
        """Which method leads, and whether the tables show that it is better."""
        return str(self.run["answer"])

    def plot(self, kind: str = "ranks") -> "Figure":
        """One of the page's figures.

        Parameters
        ----------
        kind : {"ranks", "gains"}, default="ranks"
            The critical-difference diagram, or each method's gain over the baseline by table.

        Returns
        -------
        figure : matplotlib.figure.Figure
            Write it to a file with its ``savefig``.
        """
        from ctxnorm.jobs.compare.figures import DRAWINGS

        check_choice("kind", kind, FIGURES)
        return DRAWINGS[kind](self)

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write the page, figures, LaTeX and tables, whole or not at all.

        Parameters
        ----------
        folder : str or path
            It is made if need be. An earlier result in it is replaced, and other files stay.

        Returns
        -------
        folder : Path
            The folder, in which ``report.html`` is the page to open.
        """
        from ctxnorm.jobs.compare.folder import save_comparison

        return save_comparison(self, Path(folder))

    def __repr__(self) -> str:
        from ctxnorm.jobs.compare.text import as_text

        return as_text(self)

    def _repr_html_(self) -> str:
        from ctxnorm.jobs.compare.page import notebook_html

        return notebook_html(self)


def compare(
    tables: Any,
    methods: Any = None,
    *,
    baseline: str | None = None,
    data: str | os.PathLike[str] | None = None,
    resume: str | os.PathLike[str] | None = None,
    jobs: int = 1,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> ComparisonResult:
    """Score each method on each table, with the same splits, and test them against each other.

    A method's score equals that of the same variant in `ablate`. A method that fails on a table
    is reported there, and the rest goes on.

    Parameters
    ----------
    tables : dict, list of dicts, or path
        By name, or each with the key "name". A table has its rows under "frame", "file" or
        "dataset", the keywords of `ablate` for its columns, splits and measure, and optionally
        "skew" and "train". A path is a suite file, which also holds the methods.
    methods : dict or list of dicts
        By name, or each with the key "name". "strategy" lists exactly the steps to apply, in
        order, and "classifier" follows them. In a dict by name, a classifier or a scikit-learn
        pipeline may stand alone. docs/comparing.md lists all keys.
    baseline : str, optional
        The method that gains and losses are measured from. By default the first.
    data : str or path, optional
        The folder of the tables' files. By default the suite's folder, or the current one.
    resume : str or path, optional
        A folder in which each finished fit is kept. A later call reuses those whose data,
        options, code and libraries are unchanged.
    jobs : int
        Worker processes; -1 for all cores. The result does not depend on it.
    scheduler : str, optional
        The address of a Dask scheduler, whose workers then do the work in place of `jobs`.
    progress : callable, optional
        Called with the work done and the work in all.

    Returns
    -------
    result : ComparisonResult

    See Also
    --------
    ablate : Tests whether the context helps on one table, with controls.

    References
    ----------
    .. [1] J. Demšar (2006). "Statistical comparisons of classifiers over multiple data sets".
       Journal of Machine Learning Research 7, 1-30.
    .. [2] A. Benavoli, G. Corani and F. Mangili (2016). "Should we really use post-hoc tests
       based on mean-ranks?". Journal of Machine Learning Research 17(5), 1-10.

    Examples
    --------
    >>> vowel = dict(dataset="vowel", target="vowel", context="speaker", split="split")
    >>> vowel["ignore"] = "sex"
    >>> methods = {"plain": "nn", "paper": {"strategy": ["normalize", "weight"]}}
    >>> compare({"vowel": vowel}, methods).scores["score"].round(3).tolist()
    [0.558, 0.639]
    """
    folder = None if data is None else Path(data)
    if not isinstance(tables, str | os.PathLike):
        suite = Suite(entries("table", tables, folder or Path()), entries("method", methods), None)
    elif methods is None:
        suite = read_suite(Path(tables), folder)
    else:
        raise ValueError("A suite file holds its own methods: give no others.")
    if baseline is not None:
        suite = suite._replace(baseline=baseline)
    store = None if resume is None else Path(resume)
    with inner_output():
        return ComparisonResult(**run_comparison(suite, Running(jobs, scheduler, progress), store))

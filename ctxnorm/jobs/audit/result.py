"""`audit` and its result."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from ctxnorm.core.columns import Columns
from ctxnorm.core.messages import check_choice, check_count, collect_warnings, warn
from ctxnorm.engine.options import Progress
from ctxnorm.jobs.ablate.assembly import library_versions
from ctxnorm.jobs.ablate.findings import FORMAT_VERSION
from ctxnorm.jobs.audit.assembly import Auditor
from ctxnorm.jobs.audit.study import define_study

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FIGURES = ("scores", "variance", "components")
TABLES = ("context", "covariates", "variance", "components", "samples")


@dataclass(repr=False, eq=False)
class AuditResult:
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
    """

    summary: dict[str, str]
    context: pd.DataFrame
    covariates: pd.DataFrame
    variance: pd.DataFrame
    components: pd.DataFrame
    samples: pd.DataFrame
    run: dict[str, Any]

    def plot(self, kind: str = "scores") -> "Figure":
        """One of the page's figures.

        Parameters
        ----------
        kind : {"scores", "variance", "components"}, default="scores"
            The predictions, the features' shares of variance, or the principal components.

        Returns
        -------
        figure : matplotlib.figure.Figure
            Write it to a file with its ``savefig``.
        """
        from ctxnorm.jobs.audit.figures import DRAWINGS

        check_choice("kind", kind, FIGURES)
        return DRAWINGS[kind](self)

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write the page, figures and tables, whole or not at all. Other files are left alone.

        Parameters
        ----------
        folder : str or path
            It is made if need be. An earlier result in it is replaced.

        Returns
        -------
        folder : Path
            The folder, in which ``report.html`` is the page to open.
        """
        from ctxnorm.jobs.audit.folder import save_audit

        return save_audit(self, Path(folder))

    def __repr__(self) -> str:
        from ctxnorm.jobs.audit.text import as_text

        return as_text(self)

    def _repr_html_(self) -> str:
        from ctxnorm.jobs.audit.page import notebook_html

        return notebook_html(self)


def audit(
    before: Any,
    after: Any,
    *,
    context: Columns,
    covariates: Columns = None,
    features: Columns = None,
    ignore: Columns = None,
    split: str | int | None = None,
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
    seed : int, default=0
        For the folds, the trees, the references and any sample. The order of rows has no effect.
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
    random = np.random.default_rng(seed)
    # The matrices are small, and threads would spend their time waiting for each other.
    with collect_warnings() as warnings, threadpool_limits(1):
        study = define_study(
            before,
            after,
            context=context,
            covariates=covariates,
            features=features,
            ignore=ignore,
            split=split,
            random=random,
        )
        auditor = Auditor(study, random)
        found = auditor.run(progress or (lambda done, total: None))
    for message in warnings.values():
        warn(message)
    run = {
        "format_version": FORMAT_VERSION,
        "kind": "audit",
        "summary": found["summary"],
        "seed": int(seed),
        "data": {
            "context": study.context.name,
            "covariates": [covariate.name for covariate in study.covariates],
            "split": study.split,
            "rows": int(study.is_judged.sum()),
            "n_features": len(study.features),
            "n_contexts": len(np.unique(study.context.values[study.is_judged])),
            "sha256": study.sha256,
        },
        "versions": library_versions(),
        "notes": auditor.notes(),
        "warnings": list(warnings.values()),
    }
    return AuditResult(**found, run=run)

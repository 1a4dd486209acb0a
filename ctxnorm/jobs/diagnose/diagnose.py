"""The public function."""

from pathlib import Path
from typing import Any

import pandas as pd

from ctxnorm.core.messages import check_count, listed, warn
from ctxnorm.jobs.diagnose.roles import find_roles
from ctxnorm.jobs.diagnose.sample import read_sample
from ctxnorm.jobs.diagnose.suggestion import command_line, likely_groups, suggest


def diagnose(
    frame: Any,
    *,
    target: Any,
    context: Any = None,
    features: Any = None,
    ignore: Any = None,
    group: Any = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Find which columns tell about the class alone, which only with a partner, and which never.

    A gap leaves its row out of that column's tests. Row ids are left out with a warning. Large
    tables are tested on a seeded subsample. The order of the rows changes nothing.

    Parameters
    ----------
    frame : DataFrame of shape (n_samples, n_columns)
        Numbers, booleans and categories, from pandas, Polars or Arrow.
    target : column
        The class.
    context : column or list, optional
        Examined as a context whatever its role, and used in the suggested ablation.
    features, ignore : column or list, optional
        The other columns to examine, or those to leave out. By default all are examined.
    group : column or list, optional
        The unit of independence, such as the patient. Tests then resample whole groups.
    seed : int, default=0
        For the permutations and subsamples.

    Returns
    -------
    table : DataFrame
        A row for each column examined, with these columns:

        - ``role``: "primary", "contextual" or "irrelevant".
        - ``effect``: Cramér's V with the class, within ``partner`` for a contextual column and
          within ``masked_by`` where there is one.
        - ``p_value``: the smaller of ``p_alone`` and ``p_with_partner``, which are corrected for
          all columns, all partners and each other. Above 0.05 the role is "irrelevant".
        - ``partner``: the column that a context helps most, or "".
        - ``sensitive_to``: a tuple of the contexts that move a primary feature within a class.
          Where no column is contextual, also those that move most measurements, primary or not.
        - ``class_mix_differs``: whether the shares of the classes clearly differ by this column.
        - ``masked_by``: the column within which alone a primary feature shows, or "".

        ``attrs`` holds ``contexts``, the declared and the found; ``ablate``, the keywords of the
        ablation to run next; ``command``, the same for a shell with the table saved as data.csv
        (both None without a context); and ``rows`` and ``rows_tested``.

    See Also
    --------
    ablate : Tests whether using a context improves a classifier.

    References
    ----------
    .. [1] P. Turney (1993). "Robust classification with context-sensitive features".
       Proceedings of IEA/AIE-93, 268-276.
    .. [2] P. H. Westfall and S. S. Young (1993). "Resampling-Based Multiple Testing: Examples
       and Methods for p-Value Adjustment". Wiley.

    Examples
    --------
    >>> table = pd.DataFrame({"a": [0, 0, 1, 1] * 20, "b": [0, 1] * 40, "y": [0, 1, 1, 0] * 20})
    >>> diagnose(table, target="y")["role"].to_dict()
    {'a': 'contextual', 'b': 'contextual'}
    """
    check_count("seed", seed, least=0)
    frame, names, sample = read_sample(
        frame, target=target, context=context, features=features, ignore=ignore, group=group
    )
    if not names.group and (suspects := likely_groups(frame, sample)):
        warn(
            f"Each value of {listed(suspects)} holds one class: if its rows are repeated "
            "measurements, the p-values are too small until you name it in group (--group)."
        )
    findings = find_roles(sample, names.context, seed)
    keywords = suggest(frame, names, sample, findings)
    findings.table.attrs = {
        "contexts": findings.contexts,
        "ablate": keywords,
        "command": keywords and command_line(Path("data.csv"), keywords),
        "rows": len(sample),
        "rows_tested": findings.rows_tested,
    }
    return findings.table

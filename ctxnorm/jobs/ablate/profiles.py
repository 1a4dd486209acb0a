"""What normalizing does to the features in each context. For the report only: nothing is scored."""

import numpy as np
import pandas as pd

from ctxnorm.core.messages import collect_warnings
from ctxnorm.core.roles import Problem
from ctxnorm.jobs.ablate.grid import Grid
from ctxnorm.kernels.moments import grouped_moments

_MOST_FEATURES = 6
_MOST_CONTEXTS = 1000
_COLUMNS = ["feature", "context", "stage", "rows", "q25", "median", "q75"]


def feature_profiles(problem: Problem, grid: Grid) -> pd.DataFrame:
    """Quartiles by context over all rows, before and after, where contexts differ most."""
    if "normalize" not in grid.strategies:
        return pd.DataFrame(columns=_COLUMNS)
    with collect_warnings():
        before = grid.step(("step:encode",)).fit_transform(problem.inputs)
        after = grid.step(("normalize",)).fit_transform(before, problem.y)
    features = before.iloc[:, : -len(problem.roles.carried)]
    values, codes = features.to_numpy(), problem.contexts.codes.astype(np.intp)
    moments = grouped_moments(values, codes, len(problem.contexts.categories))
    total = moments.total().squares[0]
    within = np.divide(moments.squares.sum(0), total, out=np.full_like(total, 2), where=total > 0)
    # Quartiles say little of a yes/no feature, so those come last.
    has_middle = ((values > np.fmin.reduce(values)) & (values < np.fmax.reduce(values))).any(axis=0)
    order = np.lexsort([within, ~has_middle])
    largest = np.sort(np.argsort(-np.bincount(codes), kind="stable")[:_MOST_CONTEXTS])
    parts = []
    for name in features.columns[order[:_MOST_FEATURES]]:
        for stage, frame in (("before", before), ("after", after)):
            by_context = frame[name].groupby(codes)
            part = by_context.quantile([0.25, 0.5, 0.75]).unstack().set_axis(_COLUMNS[-3:], axis=1)
            part = part.assign(feature=name, stage=stage, rows=by_context.count())
            parts.append(part.assign(context=problem.contexts.categories).iloc[largest])
    return pd.concat(parts, ignore_index=True)[_COLUMNS]

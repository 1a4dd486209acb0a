"""The size past which an ablation is refused before it starts."""

from ctxnorm.evaluation.setup.roles import Problem, is_text
from ctxnorm.messages import listed

MOST_CELLS = 500_000_000


def check_size(problem: Problem, *, expands: bool) -> None:
    """Categories become one column each, so a small table can grow past the memory."""
    frame, roles = problem.frame, problem.roles
    categorical = [name for name in roles.features if is_text(frame[name])]
    if expands:
        categorical += [name for name in roles.expand if name not in roles.continuous]
    widths = frame[categorical].nunique().sort_values(ascending=False)
    width = len(roles.features) + int(widths.sum())
    if len(frame) * width > MOST_CELLS:
        mend = "use fewer rows or features"
        if widths.sum() > len(roles.features):
            mend = (
                f"{listed(widths.index[:1])} alone has {widths.iloc[0]:,} categories, so expand a "
                "coarser column (--expand), leave expansion out (--strategy), or ignore the column"
            )
        raise ValueError(
            f"{len(frame):,} rows of {width:,} encoded columns pass the limit of "
            f"{MOST_CELLS:,} cells: {mend}."
        )

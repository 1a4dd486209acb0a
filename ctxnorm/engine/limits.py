"""The memory that an ablation will need, so that it can be refused before it starts."""

from joblib import effective_n_jobs

from ctxnorm.core.memory import check_memory
from ctxnorm.core.messages import listed
from ctxnorm.core.roles import Problem
from ctxnorm.core.text_columns import text_columns
from ctxnorm.engine.options import Running

# Measured copies of the encoded table at a process's peak. Each strategy holds one more, but the
# columns that expansion adds skip the steps before it.
_FEATURE_COPIES, _EXPANDED_COPIES = 6, 5


def check_size(problem: Problem, strategies: list[str], n_splits: int, running: Running) -> None:
    """Categories become one column each, so a small table can grow past the memory."""
    if running.scheduler is not None:
        return
    frame, roles = problem.frame, problem.roles
    copies = _FEATURE_COPIES + len(strategies)
    texts = text_columns(frame, roles.features)
    n_numbers = len(roles.features) - len(texts)
    expanded = [name for name in roles.expand if name not in roles.continuous]
    counts = frame[texts + expanded * ("expand" in strategies)].nunique()
    costs = {
        name: n * (copies if name in texts else _EXPANDED_COPIES) for name, n in counts.items()
    }
    jobs = effective_n_jobs(running.jobs)
    # With more jobs than splits, this process prepares the variants and the workers classify them.
    processes = jobs if jobs <= n_splits else min(jobs, 2 ** len(strategies) * n_splits) + 1
    remedy = "use fewer rows or features"
    if sum(costs.values()) > n_numbers * copies and counts.max() > 2:
        name = max(costs, key=costs.__getitem__)
        remedy = f"{listed([name])} alone has {counts[name]:,} categories, so " + (
            "ignore it (--ignore) or join some of them"
            if name in texts
            else "expand a coarser column (--expand) or leave expansion out (--strategy)"
        )
    check_memory(
        8 * len(frame) * (n_numbers * copies + int(sum(costs.values()))) * processes,
        f"An ablation of {len(frame):,} rows and {n_numbers + counts.sum():,} encoded columns",
        remedy + (", or run fewer jobs (--jobs)" if jobs > 1 else ""),
    )

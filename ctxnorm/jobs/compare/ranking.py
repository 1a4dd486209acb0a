"""The methods across all tables: ranks, tests, wins and losses, and the answer in words."""

from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ctxnorm.core.messages import listed, printable
from ctxnorm.jobs.compare.loading import WHOLE
from ctxnorm.report.words import counted
from ctxnorm.statistics import rank_tests
from ctxnorm.statistics.measures import Measure
from ctxnorm.statistics.paired_tests import ALPHA, holm

FRIEDMAN, WILCOXON = "friedman", "wilcoxon"
TEST_COLUMNS = [
    *("test", "method", "against", "p_value", "p_holm", "table", "class_mix", "statistic"),
    *("difference", "ci_low", "ci_high", "wins", "ties", "losses"),
]


class Ranking(NamedTuple):
    ranks: pd.DataFrame
    tests: list[dict[str, Any]]
    #: The tables on which every ranked method has a score.
    complete: list[str]
    #: Those tables in sets, of which each holds the same rows.
    sharing: list[list[str]]
    is_relative: bool


def place_name(table: str, mix: str) -> str:
    """A table's name, with its class mix unless that is the table's own."""
    return printable(table if mix == WHOLE else f"{table} ({mix})")


def rank_methods(
    scores: pd.DataFrame, measures: dict[str, Measure], baseline: str, sharing: list[list[str]]
) -> Ranking:
    """A table with several class mixes counts once, with the mean of its scores.

    Each list in `sharing` names tables with the same rows, which the tests also count once.
    """
    methods = scores["method"].unique()
    by_pair = scores.groupby(["table", "method"], sort=False)["score"]
    means = by_pair.agg(lambda own: own.mean(skipna=False)).unstack()
    signs = pd.Series({name: measure.sign for name, measure in measures.items()})
    merit = means.reindex(index=signs.index, columns=methods).mul(signs, axis=0)
    complete = merit.dropna(axis=1, how="all").dropna()
    names = {measures[table].name for table in complete.index}
    # An error in grams cannot be weighed against one in years, or against an accuracy.
    is_relative = len(names) > 1 or bool(names & {"mae", "rmse"})

    sharing = [[name for name in own if name in complete.index] for own in sharing]
    sharing = [own for own in sharing if own]
    sets = complete.index.map({name: at for at, own in enumerate(sharing) for name in own})

    ranks = pd.DataFrame({"mean_rank": np.nan}, index=pd.Index(methods, name="method"))
    tests = [{"test": FRIEDMAN, "p_value": np.nan}]
    if len(complete) and complete.shape[1] > 1:
        ranks.loc[complete.columns, "mean_rank"] = rank_tests.mean_ranks(complete.to_numpy())
        by_set = [rank_tests.mean_ranks(own.to_numpy()) for _, own in complete.groupby(sets)]
        tests[0]["statistic"], tests[0]["p_value"] = rank_tests.friedman(-np.array(by_set))
        tests += _pairwise(complete, sets, baseline, is_relative)
    records = [_against_baseline(merit[name], merit[baseline], scores) for name in methods]
    ranks = ranks.join(pd.DataFrame(records, index=ranks.index)).reset_index()
    ranks["failures"] = merit.isna().sum().to_numpy()
    ranks = ranks.sort_values("mean_rank", kind="stable", ignore_index=True)
    return Ranking(ranks, tests, list(complete.index), sharing, is_relative)


def _pairwise(
    merit: pd.DataFrame, sets: pd.Index, baseline: str, is_relative: bool
) -> list[dict[str, Any]]:
    rows = []
    for other, name in combinations(sorted(merit, key=lambda name: name != baseline), 2):
        ours, theirs = merit[name].to_numpy(), merit[other].to_numpy()
        gains = rank_tests.differences(ours, theirs)
        if is_relative:
            gains /= np.where(gains == 0, 1, (np.abs(ours) + np.abs(theirs)) / 2)
        gains = pd.Series(gains).groupby(sets.to_numpy()).mean().to_numpy()
        statistic, p_value = rank_tests.wilcoxon(gains)
        # Its sign is that of the test, which the mean's need not be.
        middle = np.median(np.add.outer(gains, gains)[np.triu_indices(len(gains))]) / 2
        rows.append(
            {"test": WILCOXON, "method": name, "against": other, "difference": middle}
            | {"statistic": statistic, "p_value": p_value}
            | _record(gains)
        )
    corrected = holm(np.array([row["p_value"] for row in rows]))
    return [row | {"p_holm": p} for row, p in zip(rows, corrected, strict=True)]


def _record(gains: np.ndarray) -> dict[str, Any]:
    return {"wins": np.sum(gains > 0), "ties": np.sum(gains == 0), "losses": np.sum(gains < 0)}


def _against_baseline(ours: pd.Series, theirs: pd.Series, scores: pd.DataFrame) -> dict[str, Any]:
    both = ours.notna() & theirs.notna()
    record = _record(rank_tests.differences(ours[both].to_numpy(), theirs[both].to_numpy()))
    losses = scores[(scores["method"] == ours.name) & (scores["gain"] < 0)]
    if losses.empty:
        return record | {
            "worst_loss": 0.0 if both.any() else np.nan,
            "worst_on": "",
            "worst_class_mix": "",
        }
    has_units = losses["measure"].nunique() > 1 or losses["measure"].isin(["mae", "rmse"]).any()
    sizes = np.maximum(losses["score"].abs(), losses["gain"].abs()) if has_units else 1
    worst = losses.loc[(losses["gain"] / sizes).idxmin()]
    where = {"worst_on": worst["table"], "worst_class_mix": worst["class_mix"]}
    return record | {"worst_loss": -worst["gain"]} | where


def beaten_by(name: str, tests: pd.DataFrame) -> list[str]:
    """The methods that these tests show to be worse than this one."""
    clear = tests[tests["p_holm"] < ALPHA]
    as_first = clear[(clear["method"] == name) & (clear["difference"] > 0)]["against"]
    as_second = clear[(clear["against"] == name) & (clear["difference"] < 0)]["method"]
    return [*as_first, *as_second]


def answer(ranking: Ranking, tests: pd.DataFrame) -> str:
    """Which method leads, and whether the tables show that it is better."""
    n_independent = len(ranking.sharing)
    ranked, n_tables = ranking.ranks.dropna(subset="mean_rank"), len(ranking.complete)
    if len(ranked) < 2:
        return "No table has a score from every method, so they cannot be ranked."
    best = ranked["mean_rank"].iloc[0]
    leaders = ranked["method"][ranked["mean_rank"] == best].tolist()
    leader, others = leaders[0], len(ranked) - len(leaders)
    has = "has" if len(leaders) == 1 else "share"
    if n_tables == 1:
        own = tests[tests["table"] == ranking.complete[0]]
        by_mix = [beaten_by(leader, part) for _, part in own.groupby("class_mix")]
        worse = [name for name in by_mix[0] if all(name in each for each in by_mix)]
        return (
            f"On {ranking.complete[0]!r}, {listed(leaders)} {has} the best score, and "
            f"{_beats(leader, leaders, worse, others)}. One table is too few to conclude "
            "anything about others."
        )
    lead = f"Over {n_tables} tables, {listed(leaders)} {has} the best mean rank, {best:.2f}"
    if n_independent < (needed := rank_tests.fewest_tables(len(ranked))):
        sets = counted(n_independent, "set")
        held = "" if n_independent == n_tables else f", and these hold {sets} of rows"
        return (
            f"{lead}. The tables are too few to conclude that any method is better in general: "
            f"for {len(ranked)} methods that takes at least {needed} independent ones{held}."
        )
    p_value = ranking.tests[0]["p_value"]
    if p_value >= ALPHA:
        return f"{lead}, but the ranks may differ by chance (Friedman p = {p_value:.2g})."
    worse = beaten_by(leader, tests[tests["test"] == WILCOXON])
    return (
        f"{lead}. The methods differ (Friedman p = {p_value:.2g}), and by Wilcoxon's test with "
        f"Holm's correction {_beats(leader, leaders, worse, others, 'it ')}."
    )


def _beats(leader: str, leaders: list[str], worse: list[str], others: int, it: str = "") -> str:
    subject = it if len(leaders) == 1 else f"{leader!r} "
    if not worse:
        return f"{subject}is not shown to beat any other method"
    if len(worse) == others > 1:
        return f"{subject}beats all the rest"
    rest = ", and is not shown to beat the rest" if len(worse) < others else ""
    return f"{subject}beats {listed(worse)}{rest}"

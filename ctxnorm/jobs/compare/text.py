"""What a comparison's tables say, and their layout for a terminal and for LaTeX."""

from collections import defaultdict

import numpy as np
import pandas as pd

from ctxnorm.core.messages import listed, printable
from ctxnorm.jobs.compare.loading import WHOLE
from ctxnorm.jobs.compare.ranking import FRIEDMAN, WILCOXON
from ctxnorm.jobs.compare.result import ComparisonResult
from ctxnorm.report import words
from ctxnorm.report.markup import ROWS_ON_A_PAGE, latex_table, latex_text
from ctxnorm.report.tables import Column, TextTable
from ctxnorm.report.text import laid_out, wrapped
from ctxnorm.statistics.measures import CLASSIFY, MEASURES, Measure
from ctxnorm.statistics.paired_tests import ALPHA
from ctxnorm.statistics.scorers import scorer_measure

SCORE_LEGEND = (
    "All methods have the same splits. + and - mark a score that is better or worse than the "
    "baseline's in a paired t-test at 5%, by group or by row, with Holm's correction over all "
    "pairs of methods on that table."
)
RANK_LEGEND = (
    "Rank 1 is best. Wins, ties and losses count tables. p is from Wilcoxon's signed-rank test "
    "across tables, with Holm's correction over all pairs of methods."
)
DIAGRAM_LEGEND = (
    "Mean ranks of the methods; 1 is best. A bar joins methods that Wilcoxon's signed-rank test "
    "with Holm's correction does not tell apart at 5%. The baseline's name is in colour."
)
# As many characters of method names as fit beside the tables' names on a printed page.
_HEAD_CHARACTERS = 64


def measure_named(name: str) -> Measure:
    return MEASURES.get(name) or scorer_measure(name, CLASSIFY)


def place_name(table: str, mix: str) -> str:
    return printable(table if mix == WHOLE else f"{table} ({mix})")


def as_text(result: ComparisonResult) -> str:
    parts = [
        [wrapped(result.answer)],
        [laid_out(rank_table(result, with_times=True)), wrapped(rank_legend(result))],
        *([laid_out(table)] for table in score_tables(result)),
        [wrapped(SCORE_LEGEND)],
        map(wrapped, [*failures(result), *disclosures(result), *result.run["notes"]]),
    ]
    return "\n\n".join(filter(None, map("\n".join, parts)))


def as_latex(result: ComparisonResult) -> str:
    r"""The tables and the diagram, to \input."""
    scores, ranks = score_tables(result), rank_table(result, with_times=False)
    is_long = any(len(table.marks) > ROWS_ON_A_PAGE for table in (*scores, ranks))
    legend = " ".join(["The best score of a row is bold.", SCORE_LEGEND, *disclosures(result)])
    blocks = [
        rf"% Needs \usepackage{{booktabs,graphicx{',longtable' if is_long else ''}}}",
        latex_table(scores[0], legend, "tab:comparison-scores"),
        *(
            latex_table(table, "", f"tab:comparison-scores-{number}")
            for number, table in enumerate(scores[1:], start=2)
        ),
        latex_table(ranks, rank_legend(result), "tab:comparison-ranks"),
    ]
    if result.ranks["mean_rank"].notna().any():
        figure = [
            r"\begin{figure}[htbp]\centering",
            r"\includegraphics[width=\linewidth]{ranks.pdf}",
            rf"\caption{{{latex_text(DIAGRAM_LEGEND)}}}\label{{fig:comparison-ranks}}",
            r"\end{figure}",
        ]
        blocks.append("\n".join(figure))
    return "\n\n".join(blocks) + "\n"


def rank_legend(result: ComparisonResult) -> str:
    p_value = result.tests.loc[result.tests["test"] == FRIEDMAN, "p_value"].item()
    friedman = "" if np.isnan(p_value) else f" Friedman's test gives p = {words.p_value(p_value)}."
    return RANK_LEGEND + friedman


def rank_table(result: ComparisonResult, *, with_times: bool) -> TextTable:
    ranks, baseline = result.ranks, result.run["baseline"]
    tests = result.tests[(result.tests["test"] == WILCOXON) & (result.tests["against"] == baseline)]
    p_values = ranks["method"].map(tests.set_index("method")["p_holm"]).astype(float)
    records, losses, marks, footnotes = [], [], [], dict[str, str]()
    for row in ranks.itertuples():
        is_rival = row.method != baseline and not np.isnan(row.worst_loss)
        records.append(f"{row.wins}/{row.ties}/{row.losses}" * is_rival)
        marks.append("")
        if not row.worst_on:
            losses.append("none" * is_rival)
            continue
        measure = measure_named(result.run["data"][row.worst_on]["measure"])
        losses.append(measure.shown_gain(-row.worst_loss))
        note = f"worst loss on {place_name(row.worst_on, row.worst_class_mix)}"
        note += f", {measure.gain_unit if not measure.is_accuracy else 'in ' + measure.gain_unit}"
        known = {text: mark for mark, text in footnotes.items()}
        marks[-1] = known.get(note, str(len(footnotes) + 1))
        footnotes[marks[-1]] = note
    over = f"against {printable(baseline)}"
    columns = [
        Column("method", list(map(printable, ranks["method"]))),
        Column(
            "mean rank", ["" if np.isnan(rank) else f"{rank:.2f}" for rank in ranks["mean_rank"]]
        ),
        Column("won/tied/lost", records, over),
        Column("worst loss", losses, over),
        Column("p", list(map(words.p_value, p_values)), over),
    ]
    if ranks["failures"].any():
        columns.append(Column("failures", list(map(str, ranks["failures"]))))
    if with_times:
        seconds = ranks["method"].map(result.times.groupby("method")["seconds"].sum())
        columns.append(Column("seconds", ["" if np.isnan(s) else f"{s:,.1f}" for s in seconds]))
    n_tables = len(result.run["ranked_on"])
    title = f"Mean ranks of {len(ranks)} methods over {n_tables} table{'s' * (n_tables != 1)}"
    return TextTable(title, columns, marks, footnotes)


def score_tables(result: ComparisonResult) -> list[TextTable]:
    """A row for each table and a column for each method, in as many parts as the width needs."""
    scores, baseline = result.scores, result.run["baseline"]
    tests = result.tests[(result.tests["against"] == baseline) & (result.tests["p_holm"] < ALPHA)]
    signs = tests.set_index(["table", "class_mix", "method"])["difference"].to_dict()
    measures = list(map(measure_named, scores["measure"].unique()))
    names, labels, cells, best = [], [], defaultdict(list), set()
    for at, ((table, mix), own) in enumerate(scores.groupby(["table", "class_mix"], sort=False)):
        measure = measure_named(own["measure"].iloc[0])
        names.append(place_name(table, mix))
        labels.append(words.short_name(measure))
        merit = (measure.sign * own["score"]).round(12)
        best |= {(at, method) for method in own["method"][merit == merit.max()]}
        for row in own.itertuples():
            sign = np.sign(signs.get((table, mix, row.method), 0))
            mark = {1: " +", -1: " -", 0: ""}[int(sign)]
            cells[row.method].append("failed" if row.failure else measure.shown(row.score) + mark)
    first = [Column("table", names), *[Column("measure", labels)] * (len(measures) > 1)]
    what = words.heading(measures[0]) if len(measures) == 1 else "Score"
    tables = []
    for number, part in enumerate(_parts(list(cells))):
        title = f"{what} of each method on each table" + ", continued" * bool(number)
        title += "" if number else f", with {printable(baseline)} as the baseline"
        bold = {(at, len(first) + part.index(method)) for at, method in best if method in part}
        columns = [*first, *(Column(printable(method), cells[method]) for method in part)]
        tables.append(
            TextTable(title, columns, [""] * len(names), {}, len(first), bold=frozenset(bold))
        )
    return tables


def failures(result: ComparisonResult) -> list[str]:
    failed = result.scores[result.scores["failure"] != ""].drop_duplicates(["table", "method"])
    return [
        f"{row.method!r} has no score on {row.table!r}. {row.failure}"
        for row in failed.itertuples()
    ]


def disclosures(result: ComparisonResult) -> list[str]:
    """Which methods use unlabelled test rows, assume a class mix or have a step that cannot act."""
    notes = result.scores.assign(note=result.scores["note"].str.split("; ")).explode("note")
    notes = notes[(notes["note"] != "") & ~notes["note"].str.startswith("chose ")]
    sentences = []
    for note, own in notes.groupby("note", sort=False):
        names = pd.unique(own["method"])
        if " cannot act" in note:
            sentences.append(f"In {listed(names, 20)} on {listed(own['table'].unique())}, {note}.")
        else:
            verb, rest = note.split(" ", 1)
            verb = verb if len(names) == 1 else verb.removesuffix("s")
            sentences.append(f"{listed(names, 20)} {verb} {rest}.")
    return sentences


def _parts(methods: list[str]) -> list[list[str]]:
    parts: list[list[str]] = [[]]
    for name in methods:
        if parts[-1] and sum(max(len(n), 7) + 2 for n in [*parts[-1], name]) > _HEAD_CHARACTERS:
            parts.append([])
        parts[-1].append(name)
    return parts

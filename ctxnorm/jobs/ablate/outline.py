"""What an ablation says, in every form: its sentences, its tables and the places of its figures."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from markupsafe import Markup

from ctxnorm.core.columns import as_list
from ctxnorm.core.messages import printable
from ctxnorm.engine.controls import AUTO, NONE, is_control
from ctxnorm.jobs.ablate.contrasts import ByContext, scored_comparisons, scores_by_context
from ctxnorm.jobs.ablate.findings import Findings
from ctxnorm.jobs.ablate.notes import TEST_NAMES
from ctxnorm.jobs.ablate.summary import SYNERGY
from ctxnorm.jobs.ablate.verdict import (
    CANNOT_ACT,
    CONTEXT_SUFFICES,
    HELPED,
    HURT,
    NO_EVIDENCE,
    SCALING_HELPED,
    must_beat_guesses,
)
from ctxnorm.report import words
from ctxnorm.report.outline import (
    LATEX,
    MARKDOWN,
    NOTEBOOK,
    PAGE,
    TERMINAL,
    Badge,
    Glossary,
    Heading,
    Part,
    Picture,
    Sentences,
    TextColumn,
    TextTable,
)
from ctxnorm.report.reliability import RELIABILITY
from ctxnorm.report.text import as_text
from ctxnorm.statistics.measures import MEASURES, PROBABILITIES, REGRESS, Measure
from ctxnorm.statistics.paired_tests import (
    BY_GROUP,
    BY_ROW,
    CORRECTED_T,
    MCNEMAR,
    PAIRED_T,
    T_BY_GROUP,
    T_BY_ROW,
)

_MOST_LISTED_CONTEXTS = 1000
# Of a screen's 30 lines, the command needs some to say where the rest is.
_SUMMARY_LINES = 26
# What a summary keeps of many verdicts, if the notes need the room.
_FEWEST_VERDICTS = 8
_OTHER_TESTS = "The other tests"
_BADGES: dict[str, Badge] = {
    HELPED: "blue",
    HURT: "red",
    SCALING_HELPED: "sky",
    CONTEXT_SUFFICES: "purple",
}
_SHORT_TEST_NAMES = {
    MCNEMAR: "McNemar",
    BY_ROW: "by row",
    CORRECTED_T: "corrected t",
    PAIRED_T: "paired t",
    T_BY_ROW: "t by row",
    T_BY_GROUP: "t by group",
}
_BY_ROW_QUESTION = "whether the models differ on these rows, each taken as independent"
_QUESTIONS = {
    T_BY_ROW: "whether these fitted models would differ on further rows like these",
    T_BY_GROUP: "whether these fitted models would differ on further groups like these",
    CORRECTED_T: (
        "whether the methods would differ on other training sets too; "
        "it compares folds, and has little power"
    ),
    PAIRED_T: "the same, but ignores that folds share training rows, so its p is too small",
    MCNEMAR: _BY_ROW_QUESTION,
    BY_ROW: _BY_ROW_QUESTION,
    BY_GROUP: "whether the groups favour one side more than chance would, and needs six or more",
}


class Rule(NamedTuple):
    """The words that explain how the verdicts were reached."""

    #: Of each verdict.
    meanings: Mapping[str, str]
    #: What a variant is compared with.
    rivals: str
    #: What each test asks.
    questions: Mapping[str, str]
    #: Of the rows that only this rule adds to the table.
    controls: Markup


TWIN_RULE = Rule(
    meanings={
        HELPED: Markup(
            "Better than its blind twin, <code>none</code>, <code>control:global</code>, "
            "<code>control:majority</code> and the context alone."
        ),
        CONTEXT_SUFFICES: "Better than its twin, but the context by itself, without any feature, "
        "does as well.",
        HURT: "Worse than its twin.",
        SCALING_HELPED: Markup(
            "Better than <code>none</code>, but so is its twin: the gain does not need the context."
        ),
        NO_EVIDENCE: "None of these is shown. There may still be an effect: the interval says how "
        "large a gain the data allow.",
        CANNOT_ACT: "All rows share one context, or the strategy needs the test rows' contexts in "
        "training and finds none.",
    },
    rivals="each row that it must beat",
    questions=_QUESTIONS,
    controls=Markup(
        "<code>blind+…</code> is a twin: the steps named, with every row in one context. A twin "
        "that equals another row, as that of <code>normalize</code> usually equals "
        "<code>global</code>, is not listed twice. <code>control:context</code> is the opposite: "
        "it predicts from the context alone, without any feature."
    ),
)


def outline(findings: Findings, rule: Rule, form: str) -> Iterator[Part]:
    """The answer, the verdicts, the scores, and then what only the page has room for."""
    yield Sentences([findings.run["answer"]["text"]], "answer")
    if form == PAGE:
        yield Sentences([_sizes(findings)])
    yield from _verdicts(findings, rule, form)
    yield from _scores(findings, rule, form)
    if form == PAGE:
        yield from _score_figures(findings)
    yield from _effect_tables(findings)
    if form == PAGE:
        yield from _prediction_figures(findings)
        yield from _feature_figures(findings)


def summary(findings: Findings) -> str:
    """The answer, the verdicts and the notes, less what one screen cannot hold."""
    # The table's legend names the deciding test.
    notes = [note for note in findings.run["notes"] if not note.startswith("The verdict rests")]
    n_verdicts, n_notes = len(findings.verdicts), len(notes)
    while True:
        more = words.counted(len(notes) - n_notes, "more note")
        parts = [
            Sentences([findings.run["answer"]["text"]], "answer"),
            _strongest_verdicts(findings, n_verdicts),
            Sentences([*notes[:n_notes], *[f"The report has {more}."] * (n_notes < len(notes))]),
        ]
        text = as_text(parts)
        if text.count("\n") < _SUMMARY_LINES or (n_verdicts <= 1 and not n_notes):
            return text
        if n_verdicts > _FEWEST_VERDICTS or not n_notes:
            n_verdicts -= 1
        else:
            n_notes -= 1


def _strongest_verdicts(findings: Findings, count: int) -> Part:
    """So many of the verdicts with the smallest p, in their usual order."""
    verdicts = findings.verdicts
    if not findings.twins:
        return Sentences(verdict_lines(findings)[:count], indent=4)
    # One with a twin must stay, and those without one have no p.
    kept = verdicts["p_value"].rank(method="first", na_option="bottom") <= count
    [table] = _verdict_tables(replace(findings, verdicts=verdicts[kept]))
    if kept.all():
        return table
    return replace(table, title=f"{table.title}: the {count} clearest of {len(verdicts)} verdicts")


def verdict_lines(findings: Findings) -> list[str]:
    """A line for each classifier and strategy: its verdict, and the reason."""
    return [
        f"{row.classifier}, {row.variant}: {row.verdict.capitalize()} - {row.reason}."
        for row in findings.verdicts.itertuples()
    ]


def _sizes(findings: Findings) -> str:
    data, outcome = findings.run["data"], "a numeric outcome"
    if findings.measure.task != REGRESS:
        outcome = words.counted(len(data["classes"]), "class", "classes")
    return (
        f"{words.counted(data['rows'], 'row')}, {words.counted(len(data['features']), 'feature')}, "
        f"{outcome}, {words.counted(data['n_contexts'], 'context')}; "
        f"{words.counted(findings.run['design']['n_splits'], 'split')} into training and test rows."
    )


def _verdicts(findings: Findings, rule: Rule, form: str) -> Iterator[Part]:
    """The verdicts at a glance and with their reasons, then what qualifies them."""
    yield Heading("verdict", "Verdict")
    yield from _verdict_tables(findings)
    if form in (MARKDOWN, LATEX):
        return
    reasons = verdict_lines(findings) or ["No strategy was tested."]
    if form == TERMINAL:
        yield Sentences(["Verdict", *reasons], indent=4)
    else:
        yield Sentences(reasons) if findings.verdicts.empty else _reason_table(findings)
        # A terminal has shown them as they arose.
        yield Sentences(findings.run["warnings"], "warning")
    yield Sentences(findings.run["notes"], "note")
    if findings.twins:
        yield Picture(
            "verdicts",
            "Each variant's gain over its blind twin, as in the table above",
            "What the context itself adds. To have helped, a variant needs an interval wholly "
            "above 0, and must beat the controls too.",
        )
    meanings = dict(rule.meanings)
    if not must_beat_guesses(findings.measure):
        del meanings[CONTEXT_SUFFICES]
        meanings[HELPED] = Markup(
            "Better than its blind twin, <code>none</code> and <code>control:global</code>."
        )
    yield Glossary(meanings, _BADGES)


def _scores(findings: Findings, rule: Rule, form: str) -> Iterator[Part]:
    yield Heading("table", "Table")
    legend, questions = _legend(findings), _questions_of_tests(findings, rule)
    if form in (PAGE, NOTEBOOK):
        # The verdicts above have given each comparison's one p-value.
        yield from _score_tables(findings, with_tests=False)
        yield from _folded_tests(findings, rule)
        yield Sentences([legend, *questions], "legend", folded="What each test asks")
    else:
        for table in [*_score_tables(findings), *_across_classifiers(findings, rule)]:
            # A paper's tables float apart, so each needs the legend.
            yield replace(table, legend=legend) if form == LATEX and table.n_names == 1 else table
        yield Sentences([" ".join([legend, *questions])], "legend")
    if form != PAGE:
        return
    constant = "most frequent class"
    if findings.measure.task == REGRESS:
        constant = f"training rows' {'median' if findings.measure.name == 'mae' else 'mean'}"
    controls = Markup(
        "<code>none</code> uses the features as they are. These controls use no real context: "
        "<code>majority</code> always predicts the {}; <code>global</code> takes one z-score for "
        "all rows; <code>global+weight</code> adds weights that ignore the context; "
        "<code>shuffled</code> normalizes by contexts dealt out at random. {}"
    )
    yield Sentences([controls.format(constant, rule.controls)], "legend")


def _score_figures(findings: Findings) -> Iterator[Part]:
    yield Heading("accuracy", f"{words.heading(findings.measure)} beside the controls")
    yield Picture(
        "accuracy",
        "Each variant's score and interval, as in the table above",
        Markup(
            "The dashed line marks <code>none</code>, the dotted line <code>control:global</code>. "
            "Variants share their test rows, so two can differ significantly although their "
            "intervals overlap."
        ),
    )
    if not findings.effects.empty:
        yield Heading("effects", "Effects and synergy")
        yield Picture(
            "effects",
            "Each strategy's gain and interval, as in the table below",
            Markup(
                "A gain over <code>none</code> includes what the same steps give without the "
                "context. The intervals are not corrected for the number of comparisons."
            ),
        )


def _prediction_figures(findings: Findings) -> Iterator[Part]:
    by_context, is_numeric = scores_by_context(findings), findings.measure.task == REGRESS
    caption = "Each classifier without any strategy, and with all those that can act."
    if by_context.is_named:
        method = "Student's t" if is_numeric else "Wilson's"
        caption += (
            f" The intervals ({method}) count each test row once, and take the rows as independent."
        )
    yield Heading("contexts", f"{words.heading(by_context.measure)} by context")
    yield Picture("contexts", "The score in each context, without and with the strategies", caption)
    yield _context_table(by_context)
    if scored_comparisons(findings):
        yield Heading("roc", "ROC curves")
        yield Picture(
            "roc",
            "True against false positive rate, without and with the strategies",
            "From the test rows of all splits together, each class against the rest, averaged over "
            "any seeds. A model that gives no scores has no curve; one with few distinct scores, "
            "such as one nearest neighbour, has straight segments.",
        )
        if findings.measure.needs == PROBABILITIES:
            yield Heading("reliability", "Are the probabilities true?")
            yield RELIABILITY
    if is_numeric:
        yield Heading("predicted", "Predicted against true")
        yield Picture(
            "predicted",
            "Predicted against true values, without and with the strategies",
            "Each dot is a test row's first prediction; on the line it is exact. A triangle marks "
            "one beyond the axis.",
        )
    else:
        yield Heading("confusion", "Confusion matrices")
        yield Picture(
            "confusion",
            "True against predicted class, without and with the strategies",
            "Each row shares out one true class, in percent, over all splits and seeds.",
        )


def _feature_figures(findings: Findings) -> Iterator[Part]:
    if not findings.weights.empty:
        part = "interval of the outcome in" if findings.measure.task == REGRESS else "class of"
        caption = Markup(
            "A weight is a feature's deviation within a context, divided by its deviation within "
            "one {} that context. <code>weights.csv</code> has every feature and variant."
        )
        yield Heading("weights", "Learned weights")
        yield Picture("weights", "The weight of each feature", caption.format(part))
    if not findings.profiles.empty:
        yield Heading("profiles", "Features by context")
        yield Picture(
            "profiles",
            "Features in each context, before and after normalizing",
            "Median and quartiles of the features that differ most between contexts. This figure "
            "uses all rows; no score depends on it.",
        )


def _reason_table(findings: Findings) -> TextTable:
    columns = [
        *_judged(findings.verdicts),
        _names(findings.verdicts, "reason")._replace(head="why"),
    ]
    # Where the gains stand above it, they have given the verdicts already.
    folded = "The reason for each verdict" if findings.twins else ""
    return TextTable("", columns, n_names=len(columns), folded=folded)


def _verdict_tables(findings: Findings) -> list[TextTable]:
    """The verdicts with the gains that they rest on, if there are any."""
    verdicts, measure = findings.verdicts, findings.measure
    if not findings.twins:
        return []
    columns = [
        *_judged(verdicts),
        *_gains(verdicts.rename(columns={"gain": "difference"}), measure),
        _p_column("p", verdicts["p_value"], ""),
    ]
    title = words.gain_name(measure, "the blind twin")
    # A small p beside "no evidence" would otherwise look like a mistake.
    falls_short = (verdicts["verdict"] == NO_EVIDENCE) & (verdicts["ci_low"] > 0)
    marks = ["*" * bool(each) for each in falls_short]
    short = "beats its twin, but is not shown to beat another row that it must"
    footnotes = {"*": short} if any(marks) else {}
    return [TextTable(title, columns, marks, footnotes, n_names=3, legend=_twin_legend(findings))]


def _twin_legend(findings: Findings) -> str:
    test = _long_test_name(findings, findings.run["design"]["verdict_test"])
    answer = "allows for all variants and classifiers"
    if planned := findings.run["design"].get("planned"):
        answer = f"is about {planned[0][1]} alone, which was named in advance"
    return (
        "A blind twin takes the same steps with every row in one context. Each verdict is its own "
        f"5% test, the {test}; the answer {answer}."
    )


def _score_tables(findings: Findings, *, with_tests: bool = True) -> list[TextTable]:
    """A table for each classifier."""
    notes = dict.fromkeys(part for note in findings.table["note"] for part in _parts(note))
    letters = {note: _letters(number) for number, note in enumerate(notes)}
    return [
        _score_table(findings, rows, letters, with_tests)
        for _, rows in findings.table.groupby("classifier", sort=False)
    ]


def _folded_tests(findings: Findings, rule: Rule) -> Iterator[TextTable]:
    """The tests that decide no verdict by themselves, each table behind a click."""
    for classifier, rows in findings.table.groupby("classifier", sort=False):
        if (rows["variant"] == NONE).any():
            columns = [_names(rows, "variant"), *_test_columns(findings, rows)]
            folded = f"{_OTHER_TESTS}: each variant of {printable(classifier)} against none"
            yield TextTable("", columns, folded=folded)
    for table in _across_classifiers(findings, rule):
        yield replace(table, folded=f"{_OTHER_TESTS}: across classifiers")


def _effect_tables(findings: Findings) -> list[TextTable]:
    """The table of effects, unless the run has none."""
    effects = findings.effects
    if effects.empty:
        return []
    columns = [_names(effects, "classifier"), _names(effects, "effect")]
    columns += _gains(effects, findings.measure)
    title = words.gain_name(findings.measure, NONE)
    synergy = "the gain of the strategies together, less the sum of their gains alone"
    marks = ["*" if effect == SYNERGY else "" for effect in effects["effect"]]
    return [TextTable(title, columns, marks, {"*": synergy} if any(marks) else {}, n_names=2)]


def _legend(findings: Findings) -> str:
    """The tests behind the p-values and intervals, in words."""
    first, *others = (_long_test_name(findings, test) for test in findings.run["design"]["tests"])
    beside = "".join(f", with the {other} beside it" for other in others)
    which = "p of the grid" if (findings.table["variant"] == AUTO).any() else "p"
    measure = findings.measure
    unit = ", in percent" if measure.is_accuracy else "; lower is better" * (measure.sign < 0)
    return (
        f"Each {which} compares a variant with none, by the {first}{beside}. "
        "Holm p allows for the number of variants tested. "
        f"Intervals are for {measure.label}{unit}."
    )


def _score_table(
    findings: Findings, rows: pd.DataFrame, letters: dict[str, str], with_tests: bool
) -> TextTable:
    title = printable(rows["classifier"].iloc[0])
    if (seeds := rows["seeds"].max()) > 1:
        title += f" (mean and sd over {seeds} seeds)"
    columns = [_names(rows, "variant"), *_score_columns(rows, findings.measure)]
    if with_tests and (rows["variant"] == NONE).any():
        columns += _test_columns(findings, rows)
    notes = [_parts(note) for note in rows["note"]]
    return TextTable(
        title,
        columns,
        marks=[",".join(letters[part] for part in parts) for parts in notes],
        footnotes={
            letter: printable(note)
            for note, letter in letters.items()
            if any(note in parts for parts in notes)
        },
        first_control=next((i for i, name in enumerate(rows["variant"]) if is_control(name)), None),
    )


def _score_columns(rows: pd.DataFrame, tested: Measure) -> list[TextColumn]:
    """The tested measure comes last, beside its interval."""
    columns, usual = [], ["r2", "mae", "rmse"]
    if tested.task != REGRESS:
        counts = zip(rows["correct"], rows["total"], strict=True)
        cells = [f"{_count(correct)}/{total}" for correct, total in counts]
        columns, usual = [TextColumn("correct", cells)], ["accuracy"]
    with_sd = "accuracy" if tested.is_accuracy else tested.name
    for measure in [*(MEASURES[name] for name in usual if name != tested.name), tested]:
        scores = [measure.shown(score) for score in rows[measure.name]]
        columns.append(TextColumn(printable(words.short_name(measure)), scores))
        if measure.name == with_sd and rows["seeds"].max() > 1:
            deviations = [measure.shown(sd).removesuffix("%") for sd in rows[f"{with_sd}_sd"]]
            columns.append(TextColumn("sd", deviations))
    # Other measures can be negative, where a dash would read as a sign.
    joint = "-" if tested.is_accuracy else " to "
    intervals = [
        joint.join(tested.shown(end).removesuffix("%") for end in ends)
        for ends in zip(rows["ci_low"], rows["ci_high"], strict=True)
    ]
    return [*columns, TextColumn("95% CI", intervals)]


def _test_columns(findings: Findings, rows: pd.DataFrame) -> list[TextColumn]:
    classifier, test, other = rows[["classifier", "test", "other_test"]].iloc[0]
    columns = _p_columns(rows, _short_test_name(findings, test))
    if other:
        over = _short_test_name(findings, other)
        columns.append(_p_column("p", rows["other_p_value"], over))
        if other == findings.run["design"]["verdict_test"]:
            p_holm = findings.tests.set_index(["classifier", "variant", "against", "test"])
            known = p_holm["p_holm"].to_dict()
            keys = [(classifier, variant, NONE, other) for variant in rows["variant"]]
            columns.append(_p_column("Holm p", [known.get(key, np.nan) for key in keys], over))
    return columns


def _across_classifiers(findings: Findings, rule: Rule) -> list[TextTable]:
    tests = findings.tests
    own_rows = set(zip(findings.table["classifier"], findings.table["variant"], strict=True))
    across = [
        key not in own_rows for key in zip(tests["classifier"], tests["against"], strict=True)
    ]
    test = findings.run["design"]["verdict_test"]
    tests = tests[np.array(across, dtype=bool) & (tests["test"] == test)]
    if tests.empty:
        return []
    columns = [_names(tests, name) for name in ("classifier", "variant", "against")]
    p, p_holm = _p_columns(tests, _short_test_name(findings, test))
    columns += [*_gains(tests, findings.measure), p, *([p_holm] if any(p_holm.cells) else [])]
    title = words.gain_name(findings.measure, rule.rivals)
    return [TextTable(title, columns, n_names=3)]


def _context_table(by_context: ByContext) -> TextTable:
    measure, sizes, scores = by_context
    shown = sizes.rank(method="first", ascending=False) <= _MOST_LISTED_CONTEXTS
    columns = [
        TextColumn("context", list(sizes.index[shown])),
        TextColumn("rows", [str(size) for size in sizes[shown]]),
        *(
            TextColumn(row.variant, list(map(measure.shown, own["score"][shown])), row.classifier)
            for row, own in scores.items()
        ),
    ]
    which = "each context" if shown.all() else f"the {shown.sum()} largest of {len(sizes)} contexts"
    title = f"{words.axis_name(measure)} in {which}"
    return TextTable(title, columns, folded="The numbers for each context")


def _judged(verdicts: pd.DataFrame) -> list[TextColumn]:
    return [
        _names(verdicts, "classifier"),
        _names(verdicts, "variant")._replace(head="strategy"),
        _names(verdicts, "verdict")._replace(badges=_BADGES),
    ]


def _names(rows: pd.DataFrame, name: str) -> TextColumn:
    return TextColumn(name, [printable(value) for value in rows[name]])


def _gains(rows: pd.DataFrame, measure: Measure) -> list[TextColumn]:
    gains, lows, highs = (
        list(map(measure.shown_gain, rows[name])) for name in ("difference", "ci_low", "ci_high")
    )
    intervals = [low and f"{low} to {high}" for low, high in zip(lows, highs, strict=True)]
    return [TextColumn("gain", gains), TextColumn("95% CI", intervals)]


def _p_columns(rows: pd.DataFrame, over: str) -> list[TextColumn]:
    return [_p_column("p", rows["p_value"], over), _p_column("Holm p", rows["p_holm"], over)]


def _p_column(head: str, values: Iterable[float], over: str) -> TextColumn:
    return TextColumn(head, [words.p_value(value) for value in values], over)


def _parts(note: str) -> list[str]:
    return note.split("; ") if note else []


def _letters(number: int) -> str:
    """a to z, then aa, bb and so on."""
    return chr(ord("a") + number % 26) * (number // 26 + 1)


def _count(value: float) -> str:
    """A count, or a mean of counts over seeds."""
    return f"{value:.1f}" if value % 1 else f"{value:.0f}"


def _questions_of_tests(findings: Findings, rule: Rule) -> list[str]:
    """What each test of the run asks, the deciding one first."""
    design = findings.run["design"]
    return [
        f"The {_long_test_name(findings, test)}"
        f"{' decides the verdict: it' if test == design['verdict_test'] else ''} "
        f"asks {rule.questions[test]}."
        for test in dict.fromkeys([design["verdict_test"], *design["tests"]])
        if test in rule.questions
    ]


def _short_test_name(findings: Findings, test: str) -> str:
    """A test's name for the head of a column."""
    return f"by {_group_name(findings)}" if test == BY_GROUP else _SHORT_TEST_NAMES.get(test, test)


def _long_test_name(findings: Findings, test: str) -> str:
    if test == BY_GROUP:
        return f"permutation test by {_group_name(findings)}"
    return TEST_NAMES.get(test, test)


def _group_name(findings: Findings) -> str:
    """The group column's own name, where it fits the head of a column in any font."""
    options = findings.run["options"]
    if options["time"] is not None:
        return "period"
    columns = findings.run["data"]["context"] if options["holdout_contexts"] else options["group"]
    match as_list(columns):
        case [str(name)] if re.fullmatch(r"[A-Za-z][\w ]{0,11}", name, re.ASCII):
            return name
    return "group"

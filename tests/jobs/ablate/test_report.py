"""The report in each of its forms: text, Markdown, LaTeX, figures and the page."""

import base64
import dataclasses
import json
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from sklearn.tree import DecisionTreeClassifier

import ctxnorm
from ctxnorm.core.messages import collect_warnings
from ctxnorm.datasets import load_vowel
from ctxnorm.jobs.ablate.contrasts import (
    Row,
    comparisons,
    confusion_percents,
    contrasts,
    scores_by_context,
    shown_variants,
)
from ctxnorm.report.result import check_folder, redraw_folder, save_folder
from tests.report.forms import as_latex, as_markdown, contents

BEST = "normalize+weight+expand"
ODD = r"[a]*b* <script>x</script> $\no$ 5% & #1 _c_ {d} ~^|`e` --"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    def values(self, attribute):
        return [attrs[attribute] for _, attrs in self.tags if attribute in attrs]


def quietly(frame, **options):
    with collect_warnings():
        return ctxnorm.ablate(frame, **options)


def line_of(text, start):
    return next(line.split() for line in text.splitlines() if line.startswith(f"{start} "))


def row_names(figure):
    return [label.get_text() for label in figure.axes[0].get_yticklabels()]


@pytest.fixture(scope="module")
def vowel():
    options = {"context": "speaker", "expand": "sex", "split": "split", "group": "speaker"}
    return quietly(load_vowel(), target="vowel", **options)


@pytest.fixture(scope="module")
def odd():
    """Every name that a user can choose is awkward."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            f"x {ODD}": random.normal(size=60),
            f"site {ODD}": [f"漢字 {ODD}", "\x1b[2J\n$^$"] * 30,
            f"class {ODD}": ["$^$", "<img src=x>", "हिन्दी"] * 20,
        }
    )
    _, context, target = frame.columns
    result = quietly(frame, target=target, context=context, classifier={ODD: "nn"}, folds=2)
    result.run["warnings"] = [f"Beware of {ODD}"]
    result.run["notes"].append("Ring \x07\x9b the \u202ebell")
    return result


@pytest.fixture(scope="module")
def odd_folder(odd, tmp_path_factory):
    return save_folder(odd, tmp_path_factory.mktemp("odd") / "a" / "b", extra={"paper.csv": b"1\n"})


@pytest.fixture(scope="module")
def odd_files(odd_folder):
    return contents(odd_folder)


@pytest.fixture(scope="module")
def with_lone_classifier(vowel):
    """A classifier with one variant, compared with another classifier's row; and no extras."""

    def extended(frame, **changes):
        own = frame[(frame["classifier"] == "mlr") & (frame["variant"] == BEST)]
        own = own.assign(classifier="auto", variant="auto", **changes)
        return pd.concat([frame, own], ignore_index=True)

    return dataclasses.replace(
        vowel,
        table=extended(vowel.table),
        tests=extended(vowel.tests, against=lambda rows: "nn:" + rows["against"]),
        verdicts=extended(vowel.verdicts, twin="auto:blind"),
        predictions=extended(vowel.predictions),
        effects=vowel.effects[:0],
        weights=vowel.weights[:0],
        profiles=vowel.profiles[:0],
    )


def test_text_gives_the_verdict_first_and_fits_the_terminal(vowel):
    text = repr(vowel)
    assert text == str(vowel)
    assert text.index("\nVerdict\n") < text.index(" correct ")
    assert " ".join(text.split()).startswith(vowel.answer)
    assert all(line in " ".join(text.split()) for line in vowel.verdict.splitlines())
    gain = vowel.verdicts.iloc[0]
    assert line_of(text, "nn")[:2] == ["nn", "normalize"]
    assert line_of(text, "nn")[-5] == f"{100 * gain['gain']:+.1f}"
    assert as_markdown(vowel).replace("\\", "").startswith(vowel.answer)
    assert max(map(len, text.splitlines())) <= 100


def test_the_summary_fits_one_screen_however_much_there_is(vowel):
    assert " ".join(vowel.summary.split()).startswith(vowel.answer)
    assert vowel.summary.count(BEST) == 3
    assert "unlabelled test rows" in vowel.summary
    many = dataclasses.replace(
        vowel,
        verdicts=pd.concat([vowel.verdicts.assign(classifier=f"c{n}") for n in range(9)]),
        run=vowel.run | {"notes": ["A long note. " * 20] * 9},
    )
    assert len(many.summary.splitlines()) <= 26
    assert "the 8 clearest of 72 verdicts" in many.summary
    assert "more notes" in many.summary


def test_the_page_folds_every_p_value_but_those_of_the_verdicts(vowel, odd_files):
    for html in (odd_files["report.html"].decode(), vowel._repr_html_()):
        shown = re.sub(r"(?s)<details>.*?</details>", "", html)
        assert (shown.count(">p</th>"), "Holm p" in shown, "Holm p" in html) == (1, False, True)


def test_text_shows_both_tests_side_by_side(vowel):
    text = repr(vowel)
    cells = line_of(text[text.index(" correct ") :], BEST)
    assert cells[1:4] == ["[a]", "305/462", "66.0%"]
    # Holm's correction multiplies the smallest of seven p-values by seven.
    assert cells[5:] == ["0.0625", "0.438", "0.000288"]
    assert "t-test by group decides the verdict" in " ".join(text.split())
    assert re.search(r"by speaker +McNemar", text)
    assert "[a] uses the unlabelled test rows" in text
    assert "permutation test by speaker" in text
    # (305 - 258) - (268 - 258) - (269 - 258) - (253 - 258) = 31 of 462.
    assert re.search(r"nn +synergy \[\*\] +\+6\.7 ", text)


def test_text_gives_mean_and_deviation_over_seeds():
    result = quietly(
        load_vowel()[::5],
        target="vowel",
        context="sex",
        split="split",
        strategy="normalize",
        classifier={"tree": DecisionTreeClassifier(max_features=1)},
        classifier_seeds=3,
        scoring="balanced_accuracy",
    )
    own = result.predictions.query("variant == 'none'")
    by_seed = 100 * (own["true"] == own["predicted"]).groupby(own["seed"]).mean()
    text = repr(result)
    assert "3 seeds" in text
    assert "Intervals are for balanced accuracy" in " ".join(text.split())
    assert line_of(text, "none")[2:4] == [f"{by_seed.mean():.1f}%", f"{by_seed.std():.1f}"]


def test_control_characters_do_not_reach_the_terminal(odd):
    text = repr(dataclasses.replace(odd, table=odd.table.assign(note="a\x1b[2J\rb")))
    assert text.replace("\n", "").isprintable()
    assert r"a\x1b[2J\rb" in text
    assert r"Ring \x07\x9b the \u202ebell" in text


def test_markdown_keeps_names_repr(odd):
    page = Page(MarkdownIt().enable(["table", "strikethrough"]).render(as_markdown(odd)))
    tags = [tag for tag, _ in page.tags]
    assert set(tags) == {"h3", "p", "table", "thead", "tbody", "tr", "th", "td"}
    assert tags.count("tr") == len(odd.verdicts) + len(odd.table) + len(odd.effects) + 3
    assert odd.answer in page.text
    assert page.text.count(ODD) == odd.answer.count(ODD) + len(odd.verdicts) + 1 + len(odd.effects)


def test_latex_escapes_names_and_sets_numbers(odd, vowel):
    assert r"\textless{}script\textgreater{}" in as_latex(odd)
    assert r"\$\textbackslash{}no\$ 5\% \& \#1 \_c\_ \{d\}" in as_latex(odd)
    assert r"305/462 & 66.0\% & 56.4--75.6 & 0.0625" in as_latex(vowel)
    assert r"$1.1{\times}10^{-49}$" in as_latex(vowel)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(odd, vowel, with_lone_classifier, tmp_path):
    long = dataclasses.replace(odd, table=pd.concat([odd.table] * 8))
    assert "longtable" in as_latex(long).splitlines()[0]
    tables = "".join(map(as_latex, [odd, vowel, with_lone_classifier, long]))
    (tmp_path / "main.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,longtable}\begin{document}"
        f"\n{tables}\\end{{document}}"
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "main.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=120)
    assert done.returncode == 0, done.stdout


def test_accuracy_figure_marks_the_scores_and_intervals(vowel):
    figure = vowel.plot()
    names, axes = row_names(figure), figure.axes[0]
    marks = {
        names[row]: x
        for line in axes.lines
        if line.get_label() in ("no strategy", "strategies", "controls")
        for x, row in zip(*line.get_data(), strict=True)
    }
    for variant, correct in {"none": 258, BEST: 305, "control:global": 229}.items():
        assert marks[variant] == pytest.approx(100 * correct / 462)
    ends = axes.collections[0].get_segments()[0][:, 0]
    assert ends == pytest.approx(100 * vowel.table.loc[0, ["ci_low", "ci_high"]].to_numpy(float))
    assert all(panel.get_xlim()[0] < 6 and panel.get_xlim()[1] > 76 for panel in figure.axes)


def test_no_evidence_beside_a_gain_over_the_twin_is_explained(vowel):
    for low in (-0.01, 0.01):
        verdicts = vowel.verdicts.assign(verdict="no evidence", ci_low=low)
        text = repr(dataclasses.replace(vowel, verdicts=verdicts))
        assert ("no evidence [*]" in text) == ("[*] beats its twin, but" in text) == (low > 0)


def test_verdicts_figure_marks_each_gain_over_the_twin(vowel):
    (axes,) = vowel.plot("verdicts").axes
    ends = np.array([lines.get_segments()[0][:, 0] for lines in axes.collections])
    assert ends == pytest.approx(100 * vowel.verdicts[["ci_low", "ci_high"]].to_numpy())


def test_many_variants_keep_the_controls_the_judged_and_the_best(vowel):
    more = vowel.table.iloc[[1] * 248].assign(
        variant=[f"v{at}" for at in range(248)], accuracy=np.linspace(0.7, 0.9, 248)
    )
    wide = dataclasses.replace(vowel, table=pd.concat([vowel.table, more], ignore_index=True))
    shown = shown_variants(wide)
    assert len(shown) == 24
    assert {"none", "expand", BEST, "control:majority", "v247"} <= set(shown)
    assert f"24 of {wide.table['variant'].nunique()} variants" in wide.plot().get_supxlabel()


def test_contexts_and_confusions_add_up_to_the_table(vowel):
    best = Row("nn", BEST)
    assert contrasts(vowel)[0] == (Row("nn", "none"), best)
    assert comparisons(vowel)[0]["blind twin"] == Row("nn", "control:global+weight")
    _, sizes, scores = scores_by_context(vowel)
    assert sizes.tolist() == [66] * 7
    assert (sizes * scores[best]["score"]).sum() == pytest.approx(305)
    percents = confusion_percents(vowel, best, pd.Index(range(11)))
    assert percents.sum(axis=1) == pytest.approx(100)
    assert np.trace(percents) * 42 / 100 == pytest.approx(305)


def test_a_strategy_that_cannot_act_is_left_out_of_the_contrast():
    result = quietly(
        load_vowel()[::2], target="vowel", context="speaker", split="split", classifier="mlr"
    )
    assert contrasts(result) == [(Row("mlr", "none"), Row("mlr", "normalize+weight"))]


def test_figures_stay_readable_with_many_contexts_features_and_classes():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(2000, 300))).add_prefix("a long name " * 9)
    frame = frame.assign(
        site=[f"site {at // 4}" for at in range(2000)],
        kind=[f"{'a long class ' * 9}{at}" for at in random.integers(100, size=2000)],
        split=np.arange(2000) % 2,
    )
    options = {"split": "split", "strategy": ["normalize", "weight"], "classifier": "mlr"}
    result = quietly(frame, target="kind", context="site", **options)
    for name in ("contexts", "confusion", "profiles", "weights"):
        figure = result.plot(name)
        figure.draw_without_rendering()
        assert figure.get_figheight() < 10
        for axes in figure.axes:
            assert max(len(axes.get_xticks()), len(axes.get_yticks())) <= 30
        assert figure.axes[0].bbox.width > figure.dpi
    assert "30 largest of 300" in figure.get_supxlabel()


def test_a_classifier_with_one_variant_and_a_run_without_extras(
    with_lone_classifier, empty_figure_files, tmp_path
):
    result = with_lone_classifier
    assert re.search(r"auto +auto +nn:control:global +\+6\.5 ", repr(result))
    assert "over none" not in repr(result)
    assert contrasts(result)[-1] == (Row("nn", "none"), Row("auto", "auto"))
    figure = result.plot()
    assert len(figure.axes) == 2
    assert row_names(figure)[-1] == "auto"
    figure.draw_without_rendering()
    with pytest.raises(ValueError, match="nothing to show in the figure 'weights'"):
        result.plot("weights")
    files = contents(result.save(tmp_path))
    figures = ["accuracy", "contexts", "roc", "confusion"]
    assert {name[:-4] for name in files if name.endswith(".png")} == {"verdicts", *figures}
    assert Page(files["report.html"].decode()).values("id") == [
        "verdict",
        "table",
        *figures,
        "repeat",
    ]


def test_a_folder_has_its_files_and_redraws_to_the_same_bytes(odd_folder, odd_files, tmp_path):
    tables = ["table", "tests", "effects", "verdicts", "weights", "profiles", "paper"]
    figures = ["accuracy", "effects", "contexts", "confusion", "weights", "profiles"]
    figures += ["verdicts", "roc"]
    assert set(odd_files) == {
        *("run.json", "report.html", "table.md", "table.tex", "predictions.csv.gz"),
        *(f"{name}.csv" for name in tables),
        *(f"{name}.{suffix}" for name in figures for suffix in ("png", "pdf")),
    }
    assert json.loads(odd_files["run.json"])["files"] == sorted(odd_files)
    folder = shutil.copytree(odd_folder, tmp_path / "copy")
    (folder / "report.html").unlink()
    (folder / "accuracy.png").write_bytes(b"")
    assert contents(redraw_folder(ctxnorm.load_result(folder), folder)) == odd_files
    # A quick check knows every name that a save writes.
    for name in odd_files.keys() - {"paper.csv"}:
        (tmp_path / name).touch()
        with pytest.raises(ValueError, match=name):
            check_folder(ctxnorm.AblationResult, tmp_path)
        (tmp_path / name).unlink()


def test_page_is_in_order_and_needs_no_other_file(odd, odd_files):
    page = Page(odd_files["report.html"].decode())
    figures = ["accuracy", "effects", "contexts", "roc", "confusion", "weights", "profiles"]
    assert page.values("id") == ["verdict", "table", *figures, "repeat"]
    assert not page.values("href")
    assert [
        base64.b64decode(source.removeprefix("data:image/png;base64,"))
        for source in page.values("src")
    ] == [odd_files[f"{name}.png"] for name in ["verdicts", *figures]]
    assert odd.run["command"] in page.text
    assert page.text.index(odd.answer) < page.text.index("95% CI")
    assert page.text.index("Beware of") < page.text.index("correct")


def test_page_and_notebook_keep_names_repr(odd, odd_files):
    for html in (odd_files["report.html"].decode(), odd._repr_html_()):
        page = Page(html)
        assert "script" not in {tag for tag, _ in page.tags}
        assert f"Beware of {ODD}" in page.text
        assert odd.answer in page.text
        assert page.text.replace("\n", "").isprintable()


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_page_opens_in_a_browser(odd_files, tmp_path):
    page = tmp_path / "report.html"
    page.write_bytes(odd_files["report.html"])
    flags = (
        "--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom "
        "--disable-background-networking --disable-component-update"
    )
    command = ["chromium", *flags.split(), f"--user-data-dir={tmp_path / 'profile'}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--no-sandbox")
    done = subprocess.run([*command, page.as_uri()], capture_output=True, timeout=120, check=True)
    shown = Page(done.stdout.decode())
    assert len(shown.values("src")) == 8
    assert f"漢字 {ODD}" in shown.text

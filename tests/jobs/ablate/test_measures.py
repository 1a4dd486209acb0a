"""The report under measures other than accuracy, and for a numeric outcome."""

import dataclasses
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import make_scorer, matthews_corrcoef, roc_auc_score

import ctxnorm
from ctxnorm.core.messages import collect_warnings
from ctxnorm.jobs.ablate.contrasts import (
    Row,
    mean_curve,
    predictions_of,
    reliability_of,
    scored_comparisons,
    scores_by_context,
    shown_variants,
)
from ctxnorm.report.result import redraw_folder
from ctxnorm.report.style import figure_files
from ctxnorm.statistics.measures import MEASURES, REGRESS
from tests.report.forms import as_latex, as_markdown, contents

FULLEST = Row("mlr", "normalize")


def run(scoring, *, n_classes=2, n_sites=3, **options):
    random = np.random.default_rng(0)
    signal, site = random.normal(size=120), np.arange(120) % n_sites
    is_numeric = scoring in MEASURES and MEASURES[scoring].task == REGRESS
    y = 1e4 * signal if is_numeric else pd.qcut(signal, n_classes, labels=False)
    frame = pd.DataFrame({"x": signal + site + random.normal(size=120) / 2, "site": site, "y": y})
    options = {"classifier": "mlr", "strategy": "normalize", "folds": 3} | options
    with collect_warnings():
        return ctxnorm.ablate(frame, target="y", context="site", scoring=scoring, **options)


@pytest.fixture(scope="module")
def mae():
    return run("mae", repeats=2)


@pytest.mark.parametrize("scoring", [*MEASURES, make_scorer(matthews_corrcoef)])
def test_every_form_shows_the_tested_measure_in_its_own_unit(scoring):
    result = run(scoring)
    measure = result.measure
    score = result.table[measure.name][0]
    for text in (repr(result), as_markdown(result), result._repr_html_()):
        assert measure.shown(score) in text
        assert ("percentage points" in text) == measure.is_accuracy
        assert ("lower is better" in " ".join(text.split())) == (measure.sign < 0)
        assert ("/120" in text) == (measure.task != REGRESS)
    marks = next(line for line in result.plot().axes[0].lines if line.get_label() == "no strategy")
    assert marks.get_xdata() == pytest.approx(score * (100 if measure.is_accuracy else 1))
    for name in ("verdicts", "effects"):
        assert measure.label in result.plot(name).get_supxlabel()


def test_a_numeric_outcome_has_its_own_page_and_redraws(mae, tmp_path, empty_figure_files):
    before = contents(mae.save(tmp_path))
    assert "predicted.png" in before
    assert not {"confusion.png", "roc.png"} & set(before)
    page = before["report.html"].decode()
    assert "help to predict y?" in page
    assert "Mean absolute error by context" in page
    again = ctxnorm.load_result(tmp_path)
    assert contents(redraw_folder(again, tmp_path)) == before
    assert figure_files("a", again.plot("predicted")) == figure_files("a", mae.plot("predicted"))


def test_latex_sets_large_and_negative_numbers(mae, tmp_path):
    effects = mae.effects.assign(difference=-1234.0, ci_low=-1.5e10, ci_high=2e-6)
    text = as_latex(dataclasses.replace(mae, effects=effects))
    assert r"$-1{,}234$ & $-1.50{\times}10^{10}$ to $+2.00{\times}10^{-6}$" in text
    assert text.isascii()
    if shutil.which("pdflatex"):
        head = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
        (tmp_path / "a.tex").write_text(f"{head}\n{text}\\end{{document}}")
        command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "a.tex"]
        subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=120, check=True)


def test_of_many_variants_a_loss_keeps_the_lowest(mae):
    more = mae.table.iloc[[1] * 40].assign(variant=[f"v{at}" for at in range(40)], mae=range(40))
    shown = shown_variants(dataclasses.replace(mae, table=pd.concat([mae.table, more])))
    assert "v0" in shown
    assert "v39" not in shown


def test_a_wild_control_or_prediction_does_not_flatten_the_figure(mae):
    table, predictions = mae.table.copy(), mae.predictions.copy()
    table.loc[table["variant"] == "control:shuffled", "ci_high"] = 1e9
    predictions.loc[0, "predicted"] = 1e9
    wild = dataclasses.replace(mae, table=table, predictions=predictions)
    assert wild.plot().axes[0].get_xlim()[1] < 1e5
    assert wild.plot("predicted").axes[0].get_ylim()[1] < 1e5


def test_intervals_by_context_count_a_repeated_row_once(mae):
    own = predictions_of(mae, FULLEST).query("context == '0'")
    errors = (own["true"] - own["predicted"]).abs().groupby(own["row"]).mean()
    found = scores_by_context(mae).scores[FULLEST].iloc[0]
    expected = stats.ttest_1samp(errors, 0).confidence_interval()
    assert found.tolist() == pytest.approx([errors.mean(), *expected])

    result = run("accuracy")
    score, *ends = scores_by_context(result).scores[FULLEST].iloc[0]
    assert ends == pytest.approx(
        stats.binomtest(round(40 * score), 40).proportion_ci(method="wilson")
    )
    twice = dataclasses.replace(
        result, predictions=pd.concat([result.predictions] * 2, ignore_index=True)
    )
    assert scores_by_context(twice).scores[FULLEST].iloc[0].tolist() == [score, *ends]


def test_a_context_gains_where_its_error_falls():
    result = run("mae", n_sites=31)
    scores = scores_by_context(result).scores
    gains = (scores[FULLEST]["score"] < scores[Row("mlr", "none")]["score"]).sum()
    assert result.plot("contexts").axes[0].get_title().startswith(f"{gains} contexts gain")


@pytest.mark.parametrize(("n_classes", "n_panels"), [(2, 1), (3, 3), (5, 1)])
def test_roc_curves_have_the_area_of_the_table(n_classes, n_panels):
    result = run("roc_auc", n_classes=n_classes)
    expected = result.table.set_index("variant")["roc_auc"]["normalize"]
    grid = result.plot("roc").axes
    assert len(grid) == n_panels
    areas = [float(axes.get_legend().get_texts()[-1].get_text().split()[1]) for axes in grid]
    assert np.mean(areas) == pytest.approx(expected, abs=1e-3)
    own = predictions_of(result, FULLEST)
    rates, area = mean_curve(result, FULLEST, [1])
    assert area == pytest.approx(roc_auc_score(own["true"] == 1, own["score:1"]))
    assert rates.mean() == pytest.approx(area, abs=5e-3)


def test_there_is_no_roc_curve_without_scores():
    result = run("accuracy")
    gaps = result.predictions.assign(**{"score:0": np.nan, "score:1": np.nan})
    for predictions in (gaps, gaps.dropna(axis=1)):
        assert not scored_comparisons(dataclasses.replace(result, predictions=predictions))


def test_the_reliability_diagram_has_the_calibration_error_of_the_table(mae):
    result = run("calibration_error", classifier="logistic", n_classes=3)
    row = Row("logistic", "normalize")
    (axes,) = result.plot("reliability").axes
    line = next(line for line in axes.lines if line.get_label() == "with strategies")
    confidence, accuracy = line.get_data()
    rows = reliability_of(result, row)["rows"]
    scores = result.table.set_index(["classifier", "variant"]).loc[row]
    assert rows.sum() == 120
    assert np.average(accuracy, weights=rows) == pytest.approx(100 * scores["accuracy"])
    error = np.average(abs(confidence - accuracy), weights=rows)
    assert error == pytest.approx(100 * scores["calibration_error"])
    with pytest.raises(ValueError, match="nothing to show"):
        mae.plot("reliability")


def test_a_constant_guess_does_not_win_by_being_calibrated(tmp_path, without_figures):
    # The new site is shifted, which leaves a blind model sure and wrong.
    y, site = np.arange(600) % 2, np.arange(600) // 200
    x = 2 * y + 6 * (site == 2) + np.random.default_rng(0).normal(size=600)
    frame = pd.DataFrame({"x": x, "site": site, "y": y, "part": 1 * (site == 2)})
    options = {"split": "part", "classifier": "logistic", "strategy": "normalize"}
    with collect_warnings():
        result = ctxnorm.ablate(
            frame, target="y", context="site", scoring="calibration_error", **options
        )
    errors = result.table.set_index("variant")["calibration_error"]
    assert errors["control:majority"] < errors["normalize"] < 0.1 < 0.4 < errors["none"]
    assert result.verdicts["verdict"].tolist() == ["helped"]
    assert result.run["answer"]["variant"] == "normalize"
    page = (result.save(tmp_path) / "report.html").read_text(encoding="utf-8")
    assert "<code>none</code> and <code>control:global</code>.</dd>" in page

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ctxnorm import load_result
from ctxnorm.jobs.reproduce.paper import (
    HEPATITIS,
    HEPATITIS_LONG,
    STUDIES,
    VOWEL,
    beside_paper,
    choose_studies,
)
from ctxnorm.jobs.reproduce.result import judge, reproduction

RESULTS = Path(__file__).parents[3] / "results"

# From a separate NumPy implementation, as the mean of 1,000 splits.
HEPATITIS_REFERENCE = {
    "none": 72.9,
    "weight": 72.8,
    "expand": 73.6,
    "weight+expand": 73.7,
    "normalize": 80.3,
    "normalize+weight": 80.1,
    "normalize+expand": 80.8,
    "normalize+weight+expand": 80.5,
    "control:global": 78.8,
    "control:shuffled": 79.4,
    "control:majority": 79.2,
}


@cache
def committed(name):
    return load_result(RESULTS / name)


@pytest.mark.parametrize("study", [VOWEL, HEPATITIS], ids=lambda study: study.name)
def test_committed_tables_are_what_the_code_gives(study):
    # Cascade-correlation is slow, and has a sample of its own below.
    fresh = study.run(classifier=["nn", "mlr"])
    for name in ("table", "tests", "effects", "verdicts"):
        stored = getattr(committed(study.name), name).query("classifier != 'cascade'")
        # The overall p allows for the cascade's variants too.
        both = (stored.reset_index(drop=True), getattr(fresh, name))
        both = (each.drop(columns="p_overall", errors="ignore") for each in both)
        pd.testing.assert_frame_equal(*both, check_dtype=False, rtol=1e-6)


def test_the_committed_cascade_answers_as_this_processor_does():
    fresh = VOWEL.run(classifier="cascade", classifier_seeds=1, strategy="normalize").predictions
    wanted = "classifier == 'cascade' and seed == 0 and variant in ('none', 'normalize')"
    ours, stored = (
        each.query(wanted)["predicted"].tolist()
        for each in (fresh, committed(VOWEL.name).predictions)
    )
    assert len(ours) == 2 * 462
    assert ours == stored


def test_each_study_answers_by_the_papers_own_combination():
    planned = [["nn", "normalize+weight+expand"]]
    assert [committed(study.name).run["design"]["planned"] for study in STUDIES] == [planned] * 3
    assert committed(VOWEL.name).run["answer"]["verdict"] == "helped"
    long = committed(HEPATITIS_LONG.name)
    gain = long.verdicts.set_index(["classifier", "variant"])["gain"][tuple(planned[0])]
    assert f": it gives {100 * gain:+.1f} points" in long.answer


def test_the_long_study_is_what_the_code_gives_on_a_sample_of_its_splits():
    # The short study takes the same road from predictions to tests and verdicts.
    stored, folds = committed(HEPATITIS_LONG.name), [50, 100, 150, 200]
    splits = list(HEPATITIS_LONG.arguments["cv"].split(HEPATITIS_LONG.load()))
    fresh = HEPATITIS_LONG.run(cv=[splits[fold - 1] for fold in folds]).predictions
    fresh["fold"] = fresh["fold"].map(dict(enumerate(folds, start=1)))
    keys = ["classifier", "variant", "fold", "row"]
    sample = stored.predictions[stored.predictions["fold"].isin(folds)]
    ours, theirs = (each.set_index(keys)["predicted"].to_dict() for each in (fresh, sample))
    assert ours == theirs
    is_right = stored.predictions["predicted"] == stored.predictions["true"]
    accuracy = is_right.groupby([stored.predictions[key] for key in keys[:2]], observed=True).mean()
    table = stored.table.set_index(keys[:2])["accuracy"]
    assert table.to_dict() == pytest.approx(accuracy.to_dict())


def test_hepatitis_is_near_the_reference():
    table = committed(HEPATITIS_LONG.name).table.query("classifier == 'nn'")
    ours = 100 * table.set_index("variant")["accuracy"]
    assert ours[list(HEPATITIS_REFERENCE)].to_dict() == pytest.approx(HEPATITIS_REFERENCE, abs=1.6)


def test_vowel_has_every_combination_for_every_classifier():
    table = committed(VOWEL.name).table
    assert table.groupby("classifier")["variant"].nunique().to_dict() == dict.fromkeys(
        ["nn", "mlr", "cascade"], 14
    )
    assert set(table.query("classifier == 'cascade'")["seeds"]) == {5}


def test_the_comparison_shows_only_figures_that_were_published():
    comparison = beside_paper(committed(VOWEL.name).table, VOWEL.published)
    paper = comparison.set_index(["classifier", "variant"])["paper"]
    assert paper["nn", "normalize+weight+expand"] == 0.66
    assert pd.isna(paper["nn", "normalize+weight"])


def test_a_data_set_names_all_its_studies():
    assert [study.name for study in choose_studies(["Hepatitis"])] == [
        "hepatitis",
        "hepatitis-long",
    ]
    assert choose_studies(None) == list(STUDIES)
    with pytest.raises(ValueError, match="nearest names are 'vowel'"):
        choose_studies(["vowels"])


@pytest.mark.parametrize(
    ("ours", "paper", "chance", "verdict"),
    [
        ((0.558, 0.660), (0.56, 0.66), 0, "reproduced"),
        ((0.558, 0.650), (0.56, 0.66), 0, "not reproduced"),
        ((0.558, 0.650), (0.56, 0.66), 0.02, "within chance"),
        ((0.558, 0.700), (0.56, 0.66), 0.02, "larger gain"),
        ((0.558, 0.600), (0.56, 0.55), 0, "not reproduced"),
        ((0.400, 0.400), (np.nan, np.nan), 0, "reproduced"),
        ((0.400, 0.420), (np.nan, np.nan), 0.02, "within chance"),
        ((0.400, 0.440), (np.nan, np.nan), 0.02, "not reproduced"),
    ],
)
def test_a_verdict_follows_from_the_figures(ours, paper, chance, verdict):
    rows = pd.DataFrame({"accuracy": ours, "paper": paper, "chance": chance})
    assert judge(rows.iloc[0], rows.iloc[1]) == verdict


def test_the_committed_claims_are_those_of_the_committed_studies():
    found = reproduction([(study, committed(study.name)) for study in STUDIES])
    assert repr(found) == repr(load_result(RESULTS))
    lines = repr(found).splitlines()
    assert lines[0].startswith("Vowel: reproduced.")
    assert found.answer.splitlines()[1].startswith("Hepatitis: not reproduced.")
    assert all(claim in "".join(lines[:24]) for claim in found.claims["claim"])
    assert len(lines) <= 60 * 2
    assert max(map(len, lines)) <= 100
    # The reference puts the deviation of a mean of ten splits near 1.4 points.
    chance = found.accuracies.query("study == 'hepatitis-long' and paper == 0.84")["chance"]
    assert chance.item() == pytest.approx(1.96 * 0.014, abs=0.004)


def test_the_command_judges_this_run_and_leads_to_its_studies(
    command, monkeypatch, without_figures
):
    # Another distance is another experiment, and must not pass for the paper's.
    for key, value in {"classifier": "nn", "metric": "chebyshev"}.items():
        monkeypatch.setitem(VOWEL.arguments, key, value)
    finished = command("reproduce vowel --out out --jobs 1")
    assert finished.out.startswith("Vowel: not reproduced.")
    assert len(finished.out.splitlines()) <= 60
    assert "cascade" not in finished.out
    assert 'href="vowel/report.html"' in Path("out/report.html").read_text(encoding="utf-8")
    assert Path("out/vowel/report.html").exists()
    assert f"{load_result('out')!r}\n" == finished.out

"""The result folders of each release open whole."""

import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest

import ctxnorm
from tests.report.forms import as_latex, as_markdown, assert_same, contents

RELEASED = Path(__file__).parents[1] / "released"
KINDS = {
    "fe3fcc5/result": ctxnorm.AblationResult,
    "915eae1/ablation": ctxnorm.AblationResult,
    "915eae1/regression": ctxnorm.AblationResult,
    "915eae1/audit": ctxnorm.AuditResult,
    "915eae1/comparison": ctxnorm.ComparisonResult,
}


@pytest.mark.parametrize("name", KINDS)
def test_a_released_folder_holds_its_files_tables(name):
    result = ctxnorm.load_result(RELEASED / name)
    assert isinstance(result, KINDS[name])
    tables = {key: table for key, table in vars(result).items() if isinstance(table, pd.DataFrame)}
    paths = {path.name.split(".")[0]: path for path in (RELEASED / name).glob("*.csv*")}
    assert tables.keys() == paths.keys()
    for key, path in paths.items():
        table = tables[key].reset_index(drop=key != "samples")
        expected = pd.read_csv(path)
        # Text as it is written, where pandas would take an empty cell for a gap.
        texts = list(table.select_dtypes(exclude=["number", "bool"]))
        table[texts] = table[texts].astype(str)
        expected[texts] = pd.read_csv(path, dtype=str, na_filter=False)[texts]
        pd.testing.assert_frame_equal(table, expected, check_dtype=False, rtol=1e-14, atol=0)


@pytest.mark.parametrize("name", KINDS)
def test_a_released_folder_redraws_and_saves_again(name, tmp_path, command, empty_figure_files):
    folder, released = shutil.copytree(RELEASED / name, tmp_path / "old"), contents(RELEASED / name)
    before, finished = ctxnorm.load_result(folder), command("report old")
    assert (finished.code, finished.out) == (0, f"{before!r}\n")
    assert " ".join(finished.out.split()).startswith(" ".join(before.answer.split()))
    redrawn = contents(folder)
    assert sorted(redrawn) == json.loads(released["run.json"])["files"]
    # The Markdown of the first release did not begin with an answer.
    kept = released.keys() - {"table.md", "table.tex"} if "fe3fcc5" in name else released
    assert [file for file in kept if redrawn[file] != released[file]] == []
    assert before.plot()._repr_png_().startswith(b"\x89PNG")
    assert "<table" in before._repr_html_()

    saved = contents(before.save(tmp_path / "new"))
    assert json.loads(saved.pop("run.json"))["kind"] == before.kind
    assert saved == {file: content for file, content in redrawn.items() if file != "run.json"}
    assert_same(ctxnorm.load_result(tmp_path / "new"), before)


def test_a_folder_of_format_1_is_explained_by_its_own_rule(tmp_path, without_figures):
    old = ctxnorm.load_result(RELEASED / "fe3fcc5/result")
    assert "nn, normalize: " in repr(old)
    page = (old.save(tmp_path) / "report.html").read_text(encoding="utf-8")
    assert re.search(r"Hurt</span></dt><dd>Worse than the better of them", page)
    for text in (page, repr(old), old._repr_html_(), as_markdown(old), as_latex(old)):
        assert not re.search("twin|context alone|control:context|decides the verdict", text)
    assert ctxnorm.load_result(tmp_path).run["format_version"] == 1
    for figure in ("verdicts", "roc"):
        with pytest.raises(ValueError, match="nothing to show"):
            old.plot(figure)


@pytest.mark.parametrize("name", KINDS)
def test_only_a_result_of_its_own_kind_replaces_a_folder(name, tmp_path, command, without_figures):
    folder = shutil.copytree(RELEASED / name, tmp_path / "old")
    others = {
        "ablation": "ablate t.csv --target y --context site",
        "audit": "audit t.csv t.csv --context site",
        "comparison": "compare suite.toml",
    }
    own = ctxnorm.load_result(folder).kind
    del others[own]
    for kind, line in others.items():
        finished = command(f"{line} --out old")
        assert (finished.code, "holds another kind of result" in finished.err) == (2, True)
        with pytest.raises(ValueError, match=f"this {kind} would replace.*--out"):
            ctxnorm.load_result(RELEASED / "915eae1" / kind).save(folder)
    assert contents(folder) == contents(RELEASED / name)
    ctxnorm.load_result(RELEASED / "915eae1" / own).save(folder)

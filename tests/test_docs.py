import re
import runpy
import shutil
import subprocess
import sys
from inspect import getmembers, ismodule
from pathlib import Path

import pytest

import ctxnorm

ROOT = Path(__file__).parents[1]
DOC_TABLES = runpy.run_path(str(ROOT / "experiments" / "doc_tables.py"))
PAGES = sorted(DOC_TABLES["pages"]())


def python_blocks(page):
    return re.findall(r"(?s)```python\n(.*?)```", page.read_text(encoding="utf-8"))


def shows_outputs(page):
    return DOC_TABLES["OUTPUT"] in page.read_text(encoding="utf-8").splitlines()


def test_readme_example_prints_the_papers_best(capsys):
    example = python_blocks(ROOT / "README.md")[0]
    exec(example, {})
    assert capsys.readouterr().out == "66.0%\n"
    assert len(example.splitlines()) <= 10


@pytest.mark.filterwarnings("ignore::ctxnorm.ContextWarning")
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if python_blocks(page) and not shows_outputs(page)],
    ids=lambda page: page.name,
)
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for block in python_blocks(page):
        exec(block, names)
    assert len(names) > 2


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_generated_tables_follow_the_results(page):
    text = page.read_text(encoding="utf-8")
    assert DOC_TABLES["with_fresh_tables"](text) == text, "run experiments/doc_tables.py"


@pytest.mark.parametrize("page", list(filter(shows_outputs, PAGES)), ids=lambda page: page.name)
def test_shown_outputs_follow_the_code(page, tmp_path):
    text = page.read_text(encoding="utf-8")
    assert DOC_TABLES["with_fresh_outputs"](text, tmp_path) == text, "run experiments/doc_tables.py"
    figures = re.findall(rf"results/{page.stem}/([\w.-]+)\)", text)
    assert {path.name for path in tmp_path.iterdir()} == set(figures)


def build_site(root, site):
    command = [sys.executable, "-m", "mkdocs", "build", "--site-dir", site]
    return subprocess.run(command, cwd=root, capture_output=True, encoding="utf-8")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    build = build_site(ROOT, folder)
    assert build.returncode == 0, build.stderr
    return folder


def public_names(module):
    for name in module.__all__:
        value = getattr(module, name)
        if ismodule(value):
            yield from public_names(value)
            continue
        yield f"{module.__name__}.{name}"
        for member, method in getmembers(value, callable):
            if not member.startswith("_") and is_ours(method):
                yield f"{module.__name__}.{name}.{member}"


def is_ours(method):
    return (getattr(method, "__module__", None) or "").startswith("ctxnorm")


def test_the_reference_has_every_public_name_and_method(site):
    pages = "".join(page.read_text(encoding="utf-8") for page in site.glob("docs/reference/*"))
    missing = [name for name in public_names(ctxnorm) if f'id="{name}"' not in pages]
    assert missing == [], "each needs a docstring, and a `::: NAME` in docs/reference"


@pytest.mark.parametrize(("name", "default"), [("repeats", "1"), ("unseen", "None")])
def test_the_reference_gives_the_true_default(site, name, default):
    page = (site / "docs/reference/evaluation.html").read_text(encoding="utf-8")
    text = " ".join(re.sub(r"<[^>]*>", "", page).split())
    assert re.search(rf"{name} \([^)]*default: (\S+) \)", text)[1] == default


def test_the_site_loads_nothing_from_another_host(site):
    remote = re.compile(r"""(?:\bsrc=|<link[^>]*href=|url\(|@import )["']?(?:https?:)?//""")
    files = [*site.rglob("*.html"), *site.rglob("*.css")]
    assert [file.name for file in files if remote.search(file.read_text(encoding="utf-8"))] == []


def test_a_broken_link_or_anchor_fails_the_build(tmp_path):
    (tmp_path / "docs").mkdir()
    for name in ("docs/mkdocs_hooks.py", "docs/site.css"):
        shutil.copy(ROOT / name, tmp_path / name)
    settings = f"INHERIT: {ROOT / 'mkdocs.yml'}\nnav: [README.md]\n"
    (tmp_path / "mkdocs.yml").write_text(settings, encoding="utf-8")
    links = "[a](gone.md) [b](gone.py) [c](gone/) [d](#gone) [e](docs/mkdocs_hooks.py) [f](docs)"
    (tmp_path / "README.md").write_text(links, encoding="utf-8")

    build = build_site(tmp_path, tmp_path / "site")
    assert build.returncode != 0
    broken = re.findall(r"WARNING.* link '(.*?)'", build.stderr)
    assert sorted(broken) == ["#gone", "gone.md", "gone.py", "gone/"]

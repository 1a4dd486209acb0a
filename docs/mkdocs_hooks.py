"""Gives the site the layout of the repository, so that one relative link works in both."""

import posixpath
import re
from pathlib import Path

import griffe
from mkdocs.structure.files import File, Files, InclusionLevel

ROOT = Path(__file__).resolve().parents[1]
PAGES = ("*.md", "docs/**/*.md", "datasets/README.md")
BROWSER_SHOWS = {".md", ".png", ".svg", ".pdf", ".html"}
RELATIVE_LINK = re.compile(r"(?<=\]\()(?!\w+:|/)[^)#\s]+")


def on_files(files, config):
    """The theme's files, the pages, and whatever the pages link to."""
    pages = [path for pattern in PAGES for path in sorted(ROOT.glob(pattern))]
    linked = {
        (page.parent / link).resolve()
        for page in pages
        for link in RELATIVE_LINK.findall(page.read_text(encoding="utf-8"))
    }
    site = Files(file for file in files if file.src_dir != config.docs_dir)
    for path in sorted({*pages, *filter(Path.exists, linked), ROOT / "docs/site.css"}):
        name = path.relative_to(ROOT).as_posix()
        if _needs_listing(path):
            hidden = InclusionLevel.NOT_IN_NAV
            file = File.generated(config, f"{name}.md", content=_listing(path), inclusion=hidden)
        else:
            file = File(name, str(ROOT), config.site_dir, config.use_directory_urls)
        site.append(file)
    return site


def on_page_markdown(markdown, page, **_):
    """Send a link to a source file or a folder to its listing."""

    def target(link):
        path = (ROOT / page.file.src_uri).parent / link[0]
        return f"{posixpath.normpath(link[0])}.md" if _needs_listing(path) else link[0]

    return markdown if page.file.generated_by else RELATIVE_LINK.sub(target, markdown)


def _needs_listing(path):
    return path.exists() and path.suffix not in {*BROWSER_SHOWS, ".css"}


def _listing(path):
    if path.is_dir():
        text = "\n".join(sorted(entry.name for entry in path.iterdir()))
    else:
        text = path.read_text(encoding="utf-8")
    language = path.suffix[1:] or "text"
    return f"# `{path.relative_to(ROOT).as_posix()}`\n\n````{language}\n{text}\n````\n"


class NumpydocAsMarkdown(griffe.Extension):
    """Rewrites the parts of a numpydoc docstring that mkdocstrings would show wrongly."""

    def on_instance(self, *, obj, **_):
        if obj.docstring is None:
            return
        # Names that share an entry would all get the type and default of the first.
        text = re.sub(r"(?m)^(\w+(?:, \w+)+)((?: : .*)?(?:\n    .*)+)", _apart, obj.docstring.value)
        # Of bare choices, the first would be given as the default.
        text = re.sub(r"(?m)^(\w+ : )\{", r"\1one of {", text)
        text = re.sub(r"(?<!`)`([A-Z][a-z]+[A-Z]\w+)`", lambda name: _link(name[1]), text)
        text = re.sub(r"(?m)^\.\. (\[\w+\])", r"- \1", text)
        text = re.sub(r"(\[\w+\])_", r"\1", text)
        obj.docstring.value = re.sub(r"(?s)(?<=See Also\n-{8}\n).*?(?=\n\n|$)", _link_list, text)


def _apart(entry):
    return "\n".join(name + entry[2] for name in entry[1].split(", "))


def _link_list(section):
    return re.sub(r"(?m)^([\w.]+) ?", lambda name: f"- {_link(name[1])}", section[0])


def _link(name):
    path = name if "." in name else f"ctxnorm.{name}"
    # Optional, so that a name from another library stays plain text.
    return f'<autoref identifier="{path}" optional><code>{name}</code></autoref>'

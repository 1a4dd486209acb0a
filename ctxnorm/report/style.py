"""The look that all our figures share, and their files.

Decorate a function that draws with ``@styled()``, start from `new_figure`, and pass any text
that a user chose through `literal`.
"""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib.style
from matplotlib import font_manager
from matplotlib.figure import Figure
from PIL import Image

from ctxnorm.core.messages import printable

# Okabe and Ito's colours, which stay apart in the common kinds of colour blindness.
BLUE = "#0072B2"
ORANGE = "#E69F00"
GREEN = "#009E73"
VERMILION = "#D55E00"
PURPLE = "#CC79A7"
SKY = "#56B4E9"
YELLOW = "#F0E442"
BLACK = "#000000"
GREY = "#777777"
PALETTE = (BLUE, ORANGE, GREEN, VERMILION, PURPLE, SKY, YELLOW, BLACK)
#: A colour map for amounts, in which darker always means more.
SEQUENTIAL = "Blues"
DPI = 160

_SETTINGS = {
    "font.size": 9,
    "axes.titlesize": 10,
    # A fixed place spares measuring every tick label again for each title.
    "axes.titley": 1.0,
    "figure.titlesize": 10,
    "figure.labelsize": 9,
    "axes.prop_cycle": f"cycler(color={list(PALETTE)})".replace("#", ""),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#E6E6E6",
    "legend.frameon": False,
    # Many publishers refuse Matplotlib's default, Type 3 fonts.
    "pdf.fonttype": 42,
    # The typographic minus makes Matplotlib embed the font a second time, which is slow.
    "axes.unicode_minus": False,
}
# For the scripts that Matplotlib's own font lacks, where one of these is installed.
_FALLBACK_FONTS = ("Noto Sans CJK JP", "Arial Unicode MS", "Microsoft YaHei", "Malgun Gothic")


@contextmanager
def styled() -> Iterator[None]:
    """Our Matplotlib settings, in place of the user's until the block or function ends."""
    installed = set(font_manager.get_font_names())
    fonts = ["DejaVu Sans", *(name for name in _FALLBACK_FONTS if name in installed)]
    with matplotlib.style.context(["default", _SETTINGS, {"font.family": fonts}]), _any_glyphs():
        yield


def new_figure(width: float, height: float) -> Figure:
    """An empty figure of that many inches, with constrained layout. pyplot does not hold it."""
    return _Figure(figsize=(width, height), layout="constrained")


def figure_files(name: str, figure: Figure) -> dict[str, bytes]:
    """``name.png`` and ``name.pdf``: the same bytes every time. The layout is fixed from now on."""
    with styled():
        if engine := figure.get_layout_engine():
            _pin_empty_labels(figure)
            engine.execute(figure)
            figure.set_layout_engine(None)
        pdf = io.BytesIO()
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
        return {f"{name}.png": _png(figure, DPI), f"{name}.pdf": pdf.getvalue()}


def literal(value: Any, *, limit: int | None = None) -> str:
    r"""A value as text that Matplotlib shows as it is, cut in the middle to `limit` characters.

    >>> print(literal("$5 to $10"), literal("temperature_2", limit=8))
    \$5 to \$10 temp…e_2
    """
    text = printable(value)
    if limit is not None and len(text) > limit:
        text = f"{text[: limit // 2]}…{text[len(text) - (limit - 1) // 2 :]}"
    return text.replace("$", r"\$")


class _Figure(Figure):
    """Shows itself in a notebook without pyplot, and keeps quiet about glyphs wherever drawn."""

    def draw(self, renderer: Any) -> None:
        with _any_glyphs():
            super().draw(renderer)

    def get_tightbbox(self, *args: Any, **kwargs: Any) -> Any:
        with _any_glyphs():
            return super().get_tightbbox(*args, **kwargs)

    def _repr_png_(self) -> bytes:
        with styled():
            return _png(self, 100)


@contextmanager
def _any_glyphs() -> Iterator[None]:
    """A character that no font has is drawn as a box, which is warning enough."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"(?s)Glyph \d+ .*missing from")
        warnings.filterwarnings("ignore", "Matplotlib currently does not support .* natively")
        yield


def _pin_empty_labels(figure: Figure) -> None:
    """Matplotlib otherwise measures all ticks on every draw, to place a label that is not there."""
    for axes in figure.axes:
        for axis in (axes.xaxis, axes.yaxis):
            if not axis.get_label_text():
                axis.set_label_coords(0.5, 0.5)


def _png(figure: Figure, dpi: int) -> bytes:
    """With a palette of 256 colours, which takes about a third of the bytes."""
    full, small = io.BytesIO(), io.BytesIO()
    figure.savefig(full, format="png", dpi=dpi, pil_kwargs={"compress_level": 0})
    image = Image.open(full).convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE)
    image.save(small, format="png", dpi=(dpi, dpi))
    return small.getvalue()

import io

import matplotlib
from PIL import Image

from ctxnorm.report import style


def test_figure_files_are_reproducible_and_ignore_the_users_settings():
    @style.styled()
    def draw():
        figure = style.new_figure(3, 2)
        figure.subplots().set_title(style.literal(r"漢字 $\no$"))
        return figure

    figure = draw()
    assert figure._repr_png_().startswith(b"\x89PNG")
    files = style.figure_files("a", draw())
    with matplotlib.rc_context({"text.usetex": True, "savefig.bbox": "tight", "font.size": 30}):
        assert style.figure_files("a", draw()) == files
        assert matplotlib.rcParams["font.size"] == 30
    assert b"Date" not in files["a.pdf"]
    image = Image.open(io.BytesIO(files["a.png"])).convert("RGB")
    assert image.size == (3 * style.DPI, 2 * style.DPI)
    assert image.getpixel((0, 0)) == (255, 255, 255)

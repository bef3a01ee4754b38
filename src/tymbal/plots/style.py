"""The shared figure style, and figure output."""

import re
from pathlib import Path
from typing import Any

import matplotlib.style
import mplhep
from matplotlib.figure import Figure

from tymbal.core.arrays import Array
from tymbal.core.atomic import write_file_atomically
from tymbal.core.errors import require

_SUFFIXES = (".pdf", ".png", ".svg")
_DPI = 130
# Without dates and random identifiers, equal figures produce identical files.
_UNDATED_METADATA: dict[str, dict[str, Any]] = {".pdf": {"CreationDate": None}, ".svg": {"Date": None}}
_RC_PARAMS = {
    "font.size": 13,
    "axes.labelsize": 14,
    "axes.titlesize": 13,
    "xtick.labelsize": 12,
    "ytick.labelsize": 12,
    "legend.fontsize": 10.5,
    "axes.linewidth": 1.1,
    "xtick.major.size": 7,
    "ytick.major.size": 7,
    "xtick.minor.size": 3.5,
    "ytick.minor.size": 3.5,
    "svg.hashsalt": "tymbal",
}


def escape_mathtext(text: str) -> str:
    """Escape the dollar signs in `text`, so that matplotlib does not parse it as mathtext."""
    return text.replace("$", r"\$")


def new_figure(
    row_count: int = 1,
    column_count: int = 1,
    *,
    origin: str,
    panel_size: tuple[float, float] = (6.0, 4.6),
    **subplot_options: Any,
) -> tuple[Figure, Array]:
    """Create a figure in mplhep's CMS style, and its axes as an array of shape (`row_count`, `column_count`).

    `origin` describes the data source and becomes the title. `panel_size` is one panel's width and height in inches.
    `subplot_options` are passed to `Figure.subplots`.
    """
    matplotlib.style.use([mplhep.style.CMS, _RC_PARAMS])
    width, height = panel_size
    figure = Figure(figsize=(width * column_count, height * row_count + 0.3), layout="constrained")
    figure.suptitle(escape_mathtext(origin), x=0.01, ha="left", fontsize=11.5, fontstyle="italic", wrap=True)
    return figure, figure.subplots(row_count, column_count, squeeze=False, **subplot_options)


def _is_tymbal_figure(content: bytes) -> bool:
    """Recognize the output of `save_figure` by the properties that differ from matplotlib's defaults."""
    if b"Matplotlib v" not in content:
        return False
    if content.startswith(b"\x89PNG"):
        pixels_per_metre = round(_DPI / 0.0254)
        return b"Description\0" in content and b"pHYs" + pixels_per_metre.to_bytes(4) in content
    return bool(re.search(rb"TeX ?Gyre ?Heros", content)) and not re.search(rb"<dc:date>|Date ?\(D:", content)


def require_figure_output(path: str | Path) -> None:
    """Raise `InputError` if `path` has no figure suffix, or is a non-empty file that `save_figure` did not write.

    `save_figure` checks this. A command also calls it before a long computation.
    """
    path = Path(path)
    require(path.suffix.lower() in _SUFFIXES, f"{path}: a figure is written as {', '.join(_SUFFIXES)}.")
    if path.is_file() and (content := path.read_bytes()):
        require(
            _is_tymbal_figure(content),
            f"{path}: is not a figure that tymbal wrote, and would be lost. Choose another output name, or delete it.",
        )


def save_figure(figure: Figure, *paths: str | Path) -> None:
    """Write `figure` atomically to each of `paths`, in the format of its suffix. A PNG stores the title as metadata."""
    metadata = _UNDATED_METADATA | {".png": {"Description": figure.get_suptitle().replace(r"\$", "$")}}
    for path in paths:
        require_figure_output(path)
    for path in paths:
        with write_file_atomically(path) as temporary_path:
            figure.savefig(temporary_path, dpi=_DPI, metadata=metadata[temporary_path.suffix.lower()])
        # The layout takes longer than the rendering, and is the same for every format.
        figure.set_layout_engine(None)

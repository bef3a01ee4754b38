"""One figure or table with its data, encoded for embedding in the page."""

import base64
import gzip
import io
from dataclasses import dataclass
from pathlib import Path

import polars as pl
from PIL import Image

from tymbal.study.report.contents import Exhibit
from tymbal.study.report.results import read_result_table
from tymbal.study.report.views import TextTable

_PREVIEW_ROW_COUNT = 25
# At this scale, a figure's text has about the same size as the page's.
_IMAGE_SCALE = 0.62


@dataclass(frozen=True)
class EmbeddedImage:
    """A PNG image, with its display size in CSS pixels."""

    png_base64: str
    width: int
    height: int


@dataclass(frozen=True)
class Panel:
    """The rendered content of one exhibit, for the baseline or for one `variant`."""

    variant: str | None
    origin: str
    is_measured: bool
    """False for published numbers and for records of the run."""
    image: EmbeddedImage | None
    table: TextTable | None
    file_name: str
    csv_gzip_base64: str
    row_count: int
    preview: TextTable
    """The first rows of the CSV file."""


def _embed_image(image: Image.Image) -> EmbeddedImage:
    """Encode `image` with 256 colours, which looks the same at a third of the file size."""
    buffer = io.BytesIO()
    image.convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(buffer, "PNG")
    return EmbeddedImage(
        base64.b64encode(buffer.getvalue()).decode(),
        round(_IMAGE_SCALE * image.width),
        round(_IMAGE_SCALE * image.height),
    )


def _join_origins(table: pl.DataFrame) -> str:
    """Join the distinct semicolon-separated entries of the column `origin` of `table`."""
    texts = table["origin"].drop_nulls().unique(maintain_order=True) if "origin" in table else ()
    return "; ".join(dict.fromkeys(part for text in texts for part in text.split("; ")))


def _format_preview(table: pl.DataFrame) -> TextTable:
    def format_value(value: float | str | None) -> str:
        if isinstance(value, float):
            return f"{value:.0f}" if value.is_integer() else f"{value:.6g}"
        return value or ""

    return [table.columns, *([format_value(value) for value in row] for row in table.head(_PREVIEW_ROW_COUNT).rows())]


def build_panel(exhibit: Exhibit, csv_path: Path, variant: str | None = None) -> Panel:
    """Build the panel of `exhibit` from `csv_path` and the PNG next to it. `variant` is None for the baseline."""
    table = read_result_table(csv_path)
    selected_rows = table if exhibit.row_filter is None else table.filter(exhibit.row_filter)
    origin = exhibit.origin or _join_origins(selected_rows)
    embedded_image = None
    if not exhibit.view:
        with Image.open(csv_path.with_suffix(".png")) as image:
            origin = image.info.get("Description") or origin or "at the top of the figure"
            embedded_image = _embed_image(image)
    return Panel(
        variant=variant,
        origin=origin.rstrip(".") or "the table is empty",
        is_measured=not (exhibit.origin or exhibit.source_name),
        image=embedded_image,
        table=exhibit.view(selected_rows) if exhibit.view else None,
        file_name=f"{variant}.{csv_path.name}" if variant else csv_path.name,
        csv_gzip_base64=base64.b64encode(gzip.compress(csv_path.read_bytes(), mtime=0)).decode(),
        row_count=len(table),
        preview=_format_preview(table),
    )

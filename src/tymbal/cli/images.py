"""`tymbal images`: convert calorimeter files to images."""

from pathlib import Path
from typing import Annotated

import typer

from tymbal.cli.options import Json, Output, print_result

app = typer.Typer()


@app.command("images")
def convert_images(
    files: Annotated[list[Path], typer.Argument(help="CMS L1Ntuples (.root), HDF5 or NumPy files.")],
    output: Output,
    accepted_only: Annotated[
        bool, typer.Option("--accepted-only", help="Keep only the events that a file's AcceptanceFlag marks.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Convert calorimeter files to (N, 18, 14) images, in .npy, or in .h5 with run and event numbers."""
    from tymbal.calo.readers import describe_origin, read_image_files
    from tymbal.calo.writers import write_images
    from tymbal.core.atomic import require_distinct_output

    require_distinct_output(output, *files)
    event_count = write_images(read_image_files(*files, accepted_only=accepted_only), output, describe_origin(*files))
    print_result({"events": event_count, "output": output}, as_json, f"{event_count} images in {output}")

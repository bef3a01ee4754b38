"""`tymbal teach`: train the autoencoder."""

from pathlib import Path
from typing import Annotated

import typer

from tymbal.calo.settings import TeacherSettings
from tymbal.cli.options import Json, Output, Seed, print_result

app = typer.Typer()


@app.command()
def teach(
    images: Annotated[list[Path], typer.Argument(help="Background images: .root, .h5 or .npy.")],
    output: Output,
    validation: Annotated[
        Path | None, typer.Option(help="Images that choose the best epoch. Default: a sixth of IMAGES, held out.")
    ] = None,
    epochs: Annotated[int, typer.Option(min=1, help="Training epochs.")] = TeacherSettings.epochs,
    images_per_epoch: Annotated[
        int, typer.Option(min=1, help="Images drawn in an epoch, at most 4 times the number of images.")
    ] = TeacherSettings.images_per_epoch,
    batch_size: Annotated[int, typer.Option(min=1, help="Images in a step.")] = TeacherSettings.batch_size,
    learning_rate: Annotated[float, typer.Option(help="Adam's peak learning rate.")] = TeacherSettings.learning_rate,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Train the autoencoder whose reconstruction error is the anomaly score."""
    from tymbal.calo.teaching import teach_files

    settings = TeacherSettings(epochs, images_per_epoch, batch_size, learning_rate)
    meta = teach_files(images, validation, output, settings, seed)
    summary = f"{output}: epoch {meta['best_epoch']} of {epochs}, validation error {meta['validation_error']:.4f}"
    print_result({**meta, "output": output}, as_json, summary)

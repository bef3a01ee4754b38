"""Test held-out images, and a control with signal in it, against the training background."""

import polars as pl

from tymbal.calo.readers import describe_origin, draw_images
from tymbal.core.settings import parse_settings
from tymbal.io.tables import write_table
from tymbal.nplm.study_settings import ImageTest
from tymbal.study.experiments.image_test import run_image_test
from tymbal.study.job import redirect_output

redirect_output(snakemake.log[0])
settings, seed = parse_settings(ImageTest, snakemake.params.settings), snakemake.params.seed
table = run_image_test(
    draw_images(snakemake.input.training, settings.reference, seed),
    draw_images(snakemake.input.held_out, settings.data, seed),
    draw_images(snakemake.input.signal, settings.data, seed),
    snakemake.params.signal,
    settings,
    seed,
)
origin = describe_origin(snakemake.input.held_out, snakemake.input.signal)
write_table(table.with_columns(origin=pl.lit(origin)), snakemake.output[0])

"""Tabulate and plot each student's threshold and its trigger rate."""

import polars as pl

from tymbal.calo.readers import describe_origin, load_images
from tymbal.io.tables import write_table
from tymbal.plots.rates import plot_trigger_rates
from tymbal.plots.style import save_figure
from tymbal.study.experiments.performance import HEADLINE_KHZ
from tymbal.study.job import redirect_output
from tymbal.study.trigger_rate import build_student_rate_table

redirect_output(snakemake.log[0])
files, params = snakemake.input, snakemake.params
rates, origin = sorted({*params.rates_khz, HEADLINE_KHZ}), describe_origin(files.test)
validation, test = load_images(files.validation), load_images(files.test)
table = build_student_rate_table(files.models, validation, test, rates, params.bunches, params.seed)
write_table(table.with_columns(origin=pl.lit(origin)), snakemake.output.csv)
save_figure(plot_trigger_rates(table, HEADLINE_KHZ, origin), snakemake.output.pdf, snakemake.output.png)

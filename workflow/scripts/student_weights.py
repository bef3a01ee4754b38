"""Tabulate and plot each student's weight per input and threshold."""

import polars as pl

from tymbal.calo.geometry import SHAPE
from tymbal.calo.readers import describe_origin
from tymbal.io.tables import write_table
from tymbal.plots.rates import plot_student_weights
from tymbal.plots.style import save_figure
from tymbal.study.job import redirect_output
from tymbal.study.weights import build_student_weight_table

redirect_output(snakemake.log[0])
table, origin = build_student_weight_table(snakemake.input.models), describe_origin(*snakemake.input.images)
write_table(table.with_columns(origin=pl.lit(origin)), snakemake.output.csv)
save_figure(plot_student_weights(table, SHAPE, origin), snakemake.output.pdf, snakemake.output.png)

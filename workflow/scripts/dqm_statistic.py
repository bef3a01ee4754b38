"""Draw the paper's t for healthy and faulty batches."""

import polars as pl

from tymbal.core.settings import parse_settings
from tymbal.io.tables import write_table
from tymbal.plots.dqm import plot_test_statistic
from tymbal.plots.style import save_figure
from tymbal.study.config.campaign import DqmStudy
from tymbal.study.experiments.dqm_tables import build_statistic_table
from tymbal.study.job import redirect_output

redirect_output(snakemake.log[0])
study = parse_settings(DqmStudy, snakemake.params.settings)
table = build_statistic_table(pl.read_parquet(snakemake.input[0], glob=False), study)
write_table(table, snakemake.output.csv)
origin = f"{study.origin}. The paper's settings: {study.shown_batch_size:,} events against {study.reference:,}"
save_figure(plot_test_statistic(table, origin), snakemake.output.pdf, snakemake.output.png)

"""Draw the stubs' efficiency and resolution, beside the networks' cost."""

import polars as pl

from tymbal.io.tables import write_table
from tymbal.plots.drift import plot_reconstruction
from tymbal.plots.style import save_figure
from tymbal.study.experiments.drift_reconstruction import append_cost_rows
from tymbal.study.job import redirect_output

redirect_output(snakemake.log[0])
table = append_cost_rows(
    pl.read_csv(snakemake.input.stubs, infer_schema_length=None, glob=False), snakemake.input.costs
)
write_table(table, snakemake.output.csv)
origin = "Simulated cosmic muons. Efficiency: muons with three or four hits that have a stub within 30 ns"
save_figure(plot_reconstruction(table, origin), snakemake.output.pdf, snakemake.output.png)

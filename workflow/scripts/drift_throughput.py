"""Measure the throughput from hits to events against the batch size."""

from tymbal.core.settings import parse_settings
from tymbal.drift.settings import Reconstruction
from tymbal.drift.simulate.settings import ChamberSimulation
from tymbal.io.tables import write_table
from tymbal.plots.drift import plot_throughput
from tymbal.plots.style import save_figure
from tymbal.study.experiments.drift_throughput import measure_throughput
from tymbal.study.job import redirect_output

redirect_output(snakemake.log[0])
params = snakemake.params
settings, simulation = (
    parse_settings(Reconstruction, params.reconstruction),
    parse_settings(ChamberSimulation, params.simulation),
)
table = measure_throughput(params.batch_hits, params.seed, simulation, settings)
write_table(table, snakemake.output.csv)
origin = f"Simulated cosmic run in memory, {snakemake.threads} CPU core(s), query on the {settings.engine.upper()}"
save_figure(plot_throughput(table, origin), snakemake.output.pdf, snakemake.output.png)

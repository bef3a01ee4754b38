"""Compare the simulator with real cosmic runs."""

from tymbal.core.settings import parse_settings
from tymbal.drift.settings import Geometry
from tymbal.drift.simulate.settings import ChamberSimulation
from tymbal.io.tables import write_table
from tymbal.plots.drift import plot_simulator_validation
from tymbal.plots.style import save_figure
from tymbal.study.experiments.drift_simulator import build_comparison_table
from tymbal.study.job import redirect_output

redirect_output(snakemake.log[0])
params, runs = snakemake.params, list(snakemake.input.runs)
simulation, geometry = parse_settings(ChamberSimulation, params.simulation), parse_settings(Geometry, params.geometry)
table = build_comparison_table(params.seconds, params.seed, simulation, geometry, runs)
write_table(table, snakemake.output.csv)
origin = (
    "Simulation, and " + ("real runs" if runs else "stored figures of the real run 591") + ", under the reference fit"
)
save_figure(plot_simulator_validation(table, origin), snakemake.output.pdf, snakemake.output.png)

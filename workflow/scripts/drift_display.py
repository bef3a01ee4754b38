"""Draw a simulated muon that crosses many chambers."""

from tymbal.core.settings import parse_settings
from tymbal.drift.settings import Reconstruction
from tymbal.drift.simulate.settings import ChamberSimulation
from tymbal.io.tables import write_table
from tymbal.operations.drift_display import simulate_display_table
from tymbal.plots.drift_display import plot_event_display
from tymbal.plots.style import save_figure
from tymbal.study.job import redirect_output

redirect_output(snakemake.log[0])
params = snakemake.params
settings = parse_settings(Reconstruction, params.reconstruction)
table = simulate_display_table(params.seed, parse_settings(ChamberSimulation, params.simulation), settings)
write_table(table, snakemake.output.csv)
figure = plot_event_display(table, f"A simulated muon, with the stubs of the {settings.method} method")
save_figure(figure, snakemake.output.pdf, snakemake.output.png)

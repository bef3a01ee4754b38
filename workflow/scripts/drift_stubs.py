"""Compare both methods' stubs with the simulator's truth."""

from dataclasses import replace
from pathlib import Path

from tymbal.core.settings import parse_settings
from tymbal.drift.settings import Reconstruction
from tymbal.drift.simulate.settings import ChamberSimulation
from tymbal.io.tables import write_table
from tymbal.study.experiments.drift_reconstruction import compute_stub_metrics
from tymbal.study.job import redirect_output

redirect_output(snakemake.log[0])
params = snakemake.params
settings, simulation = (
    parse_settings(Reconstruction, params.reconstruction),
    parse_settings(ChamberSimulation, params.simulation),
)
if snakemake.input.trained:
    settings = replace(settings, networks=str(Path(snakemake.input.trained[0]).parent))
write_table(
    compute_stub_metrics(params.seconds, params.seed, simulation, settings, params.noise_factors), snakemake.output[0]
)

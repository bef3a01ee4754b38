"""One split of a simulated sample."""

from pathlib import Path

from tymbal.calo.block import SIMULATED_ORIGIN
from tymbal.calo.overlay import ImageSimulator
from tymbal.calo.settings import SimulationSettings
from tymbal.calo.writers import write_images
from tymbal.core.settings import parse_settings
from tymbal.study.job import redirect_output

redirect_output(snakemake.log[0])
params, library = snakemake.params, Path(snakemake.input[0]).parent
simulator = ImageSimulator(
    library, params.process, parse_settings(SimulationSettings, params.simulation), params.seed, params.accepted_only
)
write_images(simulator.generate_images(snakemake.wildcards.split, params.events), snakemake.output[0], SIMULATED_ORIGIN)

"""A chamber's firmware as a design directory, with recorded or simulated words as its test."""

from pathlib import Path

from tymbal.core.settings import parse_settings
from tymbal.drift.firmware.testbench import export_firmware, read_board_words, select_board_words
from tymbal.drift.hybrid.examples import simulate_dense_run
from tymbal.drift.settings import Geometry
from tymbal.drift.simulate.settings import ChamberSimulation
from tymbal.hardware.settings import FpgaTarget
from tymbal.study.job import redirect_output

redirect_output(snakemake.log[0])
params = snakemake.params
geometry = parse_settings(Geometry, params.geometry)
if snakemake.input.recorded:
    words = read_board_words(snakemake.input.recorded, geometry, params.chamber, params.words)
else:
    run = simulate_dense_run(
        params.words * geometry.chambers, params.seed, parse_settings(ChamberSimulation, params.simulation), geometry
    )
    words = select_board_words(run.words, geometry, params.chamber)[: params.words]
networks = Path(snakemake.input.networks[0]).parent
export_firmware(
    words, snakemake.output[0], geometry, params.chamber, networks, parse_settings(FpgaTarget, params.target)
)

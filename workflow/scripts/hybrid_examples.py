"""Simulated macro-cells, labelled for the two networks of the hybrid reconstruction."""

from pathlib import Path

from tymbal.core.settings import parse_settings
from tymbal.drift.hybrid.examples import write_examples
from tymbal.drift.settings import Geometry
from tymbal.drift.simulate.settings import ChamberSimulation
from tymbal.study.job import redirect_output

redirect_output(snakemake.log[0])
params = snakemake.params
write_examples(
    {name: Path(path) for name, path in snakemake.output.items()},
    params.muons,
    params.seed,
    parse_settings(ChamberSimulation, params.simulation),
    parse_settings(Geometry, params.geometry),
    include_packaged_weights=bool(snakemake.input.shipped),
)

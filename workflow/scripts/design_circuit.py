"""A student's circuit to a design directory, with test events among its vectors."""

from pathlib import Path

from tymbal.core.settings import parse_settings
from tymbal.hardware.settings import FpgaTarget
from tymbal.operations.firmware import ExportOptions, export_model
from tymbal.study.job import redirect_output

redirect_output(snakemake.log[0])
target, events = parse_settings(FpgaTarget, snakemake.params.target), [Path(path) for path in snakemake.input.events]
options = ExportOptions(target, events, snakemake.params.events, seed=snakemake.params.seed)
export_model(Path(snakemake.input.model), Path(snakemake.output[0]), ("verilog", "vhdl", "hls", "c"), options)

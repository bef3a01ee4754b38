"""Check a design directory, and write the directory that the vendor's tools run in."""

from tymbal.core.settings import parse_settings
from tymbal.hardware.settings import VitisSettings
from tymbal.hardware.synthesis.vendor import prepare_vendor_run
from tymbal.hardware.verify.simulation import simulate_design
from tymbal.study.job import redirect_output

redirect_output(snakemake.log[0])
simulate_design(snakemake.input.design)
prepare_vendor_run(snakemake.input.design, snakemake.output[0], parse_settings(VitisSettings, snakemake.params.vitis))

"""Read the cost from the vendor's reports."""

import json
from pathlib import Path

from tymbal.core.settings import parse_settings
from tymbal.hardware.settings import VitisSettings
from tymbal.hardware.synthesis.vendor import read_vendor_cost
from tymbal.study.job import redirect_output

redirect_output(snakemake.log[0])
cost = read_vendor_cost(snakemake.input.work, parse_settings(VitisSettings, snakemake.params.vitis))
Path(snakemake.output[0]).write_text(json.dumps(cost, indent=1) + "\n")

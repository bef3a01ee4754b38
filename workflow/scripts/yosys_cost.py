"""Check a design directory, and synthesise it in Yosys."""

import json
from pathlib import Path

from tymbal.hardware.synthesis.cost import measure_yosys_cost
from tymbal.study.job import redirect_output

redirect_output(snakemake.log[0])
cost = measure_yosys_cost(snakemake.input.design, snakemake.params.prove)
Path(snakemake.output[0]).write_text(json.dumps(cost, indent=1) + "\n")

"""A quantised network's alkaid program, vectors and hls4ml project to a design directory."""

from pathlib import Path

import numpy as np

from tymbal.core.settings import parse_settings
from tymbal.hardware.emit import export_network
from tymbal.hardware.settings import FpgaTarget
from tymbal.study.job import redirect_output

redirect_output(snakemake.log[0])
network = Path(snakemake.input.network)
with np.load(network / "vectors.npz") as vectors:
    export_network(
        network / "alir.json.gz",
        vectors["inputs"],
        vectors["outputs"],
        snakemake.output[0],
        Path(snakemake.output[0]).name,
        parse_settings(FpgaTarget, snakemake.params.target),
        network / "hls4ml" if (network / "hls4ml").is_dir() else None,
    )

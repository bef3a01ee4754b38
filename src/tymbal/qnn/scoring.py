"""A baseline's scores, from the fixed-point logic that goes to hardware. This needs neither Keras nor its library."""

from pathlib import Path

import numpy as np
from alkaid.types import CombLogic

from tymbal.core.arrays import Array
from tymbal.core.errors import require_file, translate_read_errors
from tymbal.qnn.images import read_image_blocks
from tymbal.qnn.network import LOGIC_FILE


def score_images(network_directory: Path, images_path: Path) -> Array:
    """Score the HDF5 file `images_path` with the logic in `network_directory`. Returns float32 of shape (N,)."""
    with translate_read_errors(network_directory / LOGIC_FILE, "an alkaid program"):
        logic = CombLogic.load(require_file(network_directory / LOGIC_FILE))
    scores = [
        logic.predict(block.astype(np.float64), n_threads=1)[:, 0]
        for block in read_image_blocks(images_path)
        if len(block)
    ]
    return np.concatenate([np.empty(0), *scores]).astype(np.float32)

"""Blocks of images, with the columns that describe each event."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from tymbal.calo.geometry import SHAPE, Images
from tymbal.core.arrays import Array

IMAGES_DATASET = "CaloRegions"
ACCEPTANCE_FLAG = "AcceptanceFlag"
EVENT_ID_COLUMNS = ("run", "lumi", "event")
COLUMNS = (*EVENT_ID_COLUMNS, ACCEPTANCE_FLAG)
SIMULATED_COLUMNS = ("pileup", "source")
SIMULATED_ORIGIN = "simulated"


@dataclass(frozen=True)
class ImageBlock:
    """The images of consecutive events."""

    images: Images
    columns: dict[str, Array] = field(default_factory=dict)
    """Those of `COLUMNS` and `SIMULATED_COLUMNS` that the source has, each of shape (N,)."""

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: slice | Array) -> "ImageBlock":
        return ImageBlock(self.images[rows], {name: values[rows] for name, values in self.columns.items()})

    @property
    def empty_count(self) -> int:
        """The number of images in which every count is 0."""
        return int((~self.images.any(axis=(1, 2))).sum())


def concatenate_blocks(blocks: Iterable[ImageBlock]) -> ImageBlock:
    """Concatenate `blocks` into one, with the columns that every block has."""
    # Blocks are released one by one: each may hold its file open, and keeping all would double the memory.
    image_buffer = bytearray()
    block_columns = []
    for block in blocks:
        image_buffer.extend(np.ascontiguousarray(block.images).data)
        block_columns.append(block.columns)
    column_names = [name for name in block_columns[0] if all(name in columns for columns in block_columns)]
    return ImageBlock(
        np.frombuffer(image_buffer, np.uint16).reshape(-1, *SHAPE),
        {name: np.concatenate([columns[name] for columns in block_columns]) for name in column_names},
    )

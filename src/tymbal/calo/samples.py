"""Conversion of a user's files to a sample's training, validation and test files."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from tymbal.calo.block import ImageBlock
from tymbal.calo.readers import describe_origin, read_images
from tymbal.calo.settings import SampleSettings
from tymbal.calo.writers import open_image_writer
from tymbal.core.atomic import require_distinct_output
from tymbal.core.errors import require, require_file
from tymbal.core.progress import track_progress
from tymbal.io.splits import SPLITS, assign_splits


def read_validated_blocks(paths: Iterable[str], accepted_only: bool) -> Iterator[ImageBlock]:
    """Read `paths` with `read_images` and `accepted_only`. Raise `InputError` if over half a file's images are empty.

    A warning would be insufficient, because it appears only in the workflow job's log.
    """
    for path in paths:
        event_count = empty_count = 0
        for block in read_images(path, accepted_only=accepted_only):
            event_count += len(block)
            empty_count += block.empty_count
            yield block
        require(
            2 * empty_count <= event_count,
            f"{path}: {empty_count} of {event_count} images are empty, which would bias every rate. "
            "Use the emulated towers.",
        )


def _copy_splits(sample: SampleSettings, output_paths: Mapping[str, str | Path]) -> None:
    """Copy each split of `sample`, or all of its `files`, to `output_paths[split]`. An error writes no output."""
    with ExitStack() as stack:
        for split, output_path in output_paths.items():
            paths = sample.files or getattr(sample.split_files, split)
            write_block = stack.enter_context(open_image_writer(output_path, sample.origin or describe_origin(*paths)))
            for block in track_progress(read_validated_blocks(paths, sample.accepted_only), f"{split}, blocks"):
                write_block(block)


def _split_randomly(sample: SampleSettings, output_paths: Mapping[str, str | Path], seed: int) -> None:
    """Assign each event of `sample.files` to a split by `seed`, and write it to `output_paths[split]`."""
    origin = sample.origin or describe_origin(*sample.files)
    event_counts = np.zeros(len(SPLITS), np.int64)
    with ExitStack() as stack:
        writers = [stack.enter_context(open_image_writer(output_paths[split], origin)) for split in SPLITS]
        for block in track_progress(read_validated_blocks(sample.files, sample.accepted_only), "blocks"):
            split_indices = assign_splits(int(event_counts.sum()), len(block), seed)
            event_counts += np.bincount(split_indices, minlength=len(SPLITS))
            for index, write_block in enumerate(writers):
                write_block(block[split_indices == index])
        require(
            event_counts.all(),
            f"{origin}: {event_counts.sum()} events are too few for three splits. Provide at least 100.",
        )


def write_sample(sample: SampleSettings, output_paths: Mapping[str, str | Path], seed: int) -> None:
    """Write `output_paths[split]` for each split, from `sample.split_files`, or from `sample.files` split by `seed`.

    If `output_paths` has only one split, that file receives all events of `sample.files`.
    """
    resolved_paths = set()
    for path in sample.paths:
        resolved_path = require_file(path).resolve()
        require(
            resolved_path not in resolved_paths,
            f"{path}: is listed twice in one sample, so its splits would overlap. Remove the duplicate.",
        )
        resolved_paths.add(resolved_path)
        for output_path in output_paths.values():
            require_distinct_output(output_path, path)
    if sample.files and len(output_paths) > 1:
        _split_randomly(sample, output_paths, seed)
    else:
        _copy_splits(sample, output_paths)

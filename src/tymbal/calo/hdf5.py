"""Images in HDF5: `CaloRegions` as an array, `CaloRegions` as a compound with the field `et`, or a dataset `et`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from tymbal.calo.block import ACCEPTANCE_FLAG, COLUMNS, IMAGES_DATASET, SIMULATED_COLUMNS, ImageBlock
from tymbal.calo.validation import convert_to_images, validate_image_shape
from tymbal.core.errors import InputError, require, translate_read_errors
from tymbal.io.hdf5 import get_hdf5_member, read_dataset_blocks, require_complete_dataset

ORIGIN_ATTRIBUTE = "origin"
_FORMAT_NAME = "an HDF5 file"


def _find_members(path: Path, group: Any, *names: str) -> dict[str, Any]:
    """Return the members of `group` that have one of `names`, in any letter case. Errors name `path`."""
    keys = list(group)
    keys_by_lowercase = {key.lower(): key for key in keys}
    return {
        name: get_hdf5_member(path, group, name if name in keys else keys_by_lowercase[name.lower()])
        for name in names
        if name.lower() in keys_by_lowercase
    }


def _find_energy_dataset(path: Path, hdf5_file: Any) -> Any:
    """Return the dataset of the open `hdf5_file` that holds the images, in any of the three layouts."""
    member = _find_members(path, hdf5_file, IMAGES_DATASET).get(IMAGES_DATASET, hdf5_file)
    if isinstance(member, h5py.Group):
        member = _find_members(path, member, "et").get("et")
    if not isinstance(member, h5py.Dataset):
        raise InputError(
            f"{path}: has no dataset '{IMAGES_DATASET}' or 'et', only {list(hdf5_file)[:8]}. "
            f"Save the images as '{IMAGES_DATASET}'."
        )
    return member


def _find_column_datasets(path: Path, file: Any, event_count: int) -> dict[str, Any]:
    """Return the datasets of the open `file` that describe its events. Each must hold `event_count` numbers."""
    # `SIMULATED_COLUMNS` are read only from tymbal's files: an unrelated `source` would alter the confidence intervals.
    members = _find_members(path, file, *(COLUMNS + SIMULATED_COLUMNS if ORIGIN_ATTRIBUTE in file.attrs else COLUMNS))
    datasets = {name: member for name, member in members.items() if isinstance(member, h5py.Dataset)}
    for name, dataset in datasets.items():
        require(
            dataset.shape in ((event_count,), (event_count, 1)) and dataset.dtype.kind in "biuf",
            f"{path}: '{name}' has shape {dataset.shape} and type {dataset.dtype}; expected ({event_count},) numbers. "
            "Save one number for each image.",
        )
    return {name: require_complete_dataset(path, dataset) for name, dataset in datasets.items()}


def read_hdf5_images(path: Path, block_size: int, max_event_count: int) -> Iterator[ImageBlock]:
    """Read the HDF5 file `path`, of at most `max_event_count` events, in blocks of up to `block_size` events."""
    with translate_read_errors(path, _FORMAT_NAME), h5py.File(path) as file:
        energies = _find_energy_dataset(path, file)
        source = f"{path}: '{energies.name[1:]}'"
        field_names = energies.dtype.names
        require(
            not field_names or "et" in field_names, f"{source} has the fields {field_names}. Name the energies 'et'."
        )
        shape = (energies.shape or ()) + (energies.dtype["et"].shape if field_names else ())
        validate_image_shape(shape, source, max_event_count)
        datasets = _find_column_datasets(path, file, shape[0])
        start = 0
        for records in read_dataset_blocks(require_complete_dataset(path, energies), block_size):
            columns = {name: dataset[start : start + len(records)].reshape(-1) for name, dataset in datasets.items()}
            for name, values in columns.items():
                require(
                    values.dtype.kind != "f" or (np.isfinite(values) & (values == np.floor(values))).all(),
                    f"{path}: '{name}' holds NaN or fractions. Save integers.",
                )
            if ACCEPTANCE_FLAG in columns:
                columns[ACCEPTANCE_FLAG] = columns[ACCEPTANCE_FLAG] > 0
            yield ImageBlock(convert_to_images(records["et"] if field_names else records, source, start), columns)
            start += len(records)


def contains_images(path: Path) -> bool:
    """Return whether the HDF5 file `path` has one of the layouts. A 1-D dataset `et` is a column of a table."""
    with translate_read_errors(path, _FORMAT_NAME), h5py.File(path) as file:
        members = _find_members(path, file, IMAGES_DATASET, "et")
        return IMAGES_DATASET in members or getattr(members.get("et"), "ndim", 0) > 2


def read_origin(path: Path) -> str:
    """Read the origin that tymbal recorded in the HDF5 file `path`. For any other file, return its name."""
    with translate_read_errors(path, _FORMAT_NAME), h5py.File(path) as file:
        return str(file.attrs.get(ORIGIN_ATTRIBUTE, path.name))

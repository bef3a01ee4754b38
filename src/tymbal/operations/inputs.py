"""A model's inputs from any file: calorimeter images, an array with a row per event, or a table."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from tymbal.calo.readers import load_images, read_images
from tymbal.core.arrays import Array
from tymbal.core.errors import require, require_file, translate_read_errors
from tymbal.io.arrays import map_npy, read_npy_blocks
from tymbal.io.paths import HDF5_SUFFIXES, split_object_path

_BLOCK_VALUE_COUNT = 2**23


def _map_plain_array(path: Path) -> Array | None:
    """Return a memory map of `path` if it is a `.npy` file without named columns, and None otherwise."""
    if path.suffix.lower() != ".npy" or (array := map_npy(path)).dtype.names:
        return None
    require(array.ndim and array.size, f"{path}: holds no events. Save an array with one row per event.")
    return array


def _is_calorimeter_file(path: Path) -> bool:
    """Return whether `path` is in one of the calorimeter image formats, and so is not a table."""
    suffix = path.suffix.lower()
    if suffix in HDF5_SUFFIXES:
        from tymbal.calo.hdf5 import contains_images

        return contains_images(require_file(path))
    if suffix == ".root":
        from tymbal.io.root import open_root

        with open_root(require_file(path)) as file:
            return any("L1CaloTowerTree" in name for name in file.keys(cycle=False))
    return False


def _read_multiaxis_dataset(object_path: Path) -> Array | None:
    """Read the named or only HDF5 dataset of `object_path` if each event has several axes. Otherwise return None."""
    path, object_name = split_object_path(object_path)
    if path.suffix.lower() not in HDF5_SUFFIXES:
        return None
    import h5py

    from tymbal.io.hdf5 import find_hdf5_node, require_complete_dataset

    with translate_read_errors(path, "HDF5"), h5py.File(require_file(path)) as file:
        node = find_hdf5_node(path, file, object_name)
        return require_complete_dataset(path, node)[()] if getattr(node, "ndim", 0) > 2 and node.size else None


def _read_feature_columns(path: Path, columns: Sequence[str] | None) -> tuple[Array, list[str]]:
    """Read `columns` of the table `path`, or its features if None. Return the values and the column names."""
    from tymbal.io.frames import convert_to_array, has_column_names
    from tymbal.io.roles import drop_non_features
    from tymbal.io.tables import list_index_columns, read_table

    table = read_table(path, columns)
    # Columns without names are inputs by position, as those of an array are.
    if columns is None and has_column_names(table.columns):
        (table,) = drop_non_features([table], [str(path)], index_columns=list_index_columns(path))
    return convert_to_array(table, path), table.columns


def read_inputs(path: str | Path, columns: Sequence[str] | None = None) -> tuple[Array, list[str] | None]:
    """Read all events of `path`. Return an array of shape (N, ...), and a table's column names or None.

    `columns` chooses and orders the columns of a table. By default, they are its features.
    """
    path = Path(path)
    if (array := _map_plain_array(path)) is not None:
        return np.asarray(array, array.dtype.newbyteorder("=")), None
    if _is_calorimeter_file(path):
        return load_images(path).images, None
    if (array := _read_multiaxis_dataset(path)) is not None:
        return array, None
    return _read_feature_columns(path, columns)


def read_input_blocks(path: str | Path, columns: Sequence[str] | None = None) -> Iterator[Array]:
    """Yield the events of `read_inputs(path, columns)` in blocks. Arrays and calorimeter images use bounded memory."""
    path = Path(path)
    if (array := _map_plain_array(path)) is not None:
        yield from read_npy_blocks(path, max(1, _BLOCK_VALUE_COUNT * len(array) // array.size))
    elif _is_calorimeter_file(path):
        yield from (block.images for block in read_images(path))
    else:
        yield read_inputs(path, columns)[0]

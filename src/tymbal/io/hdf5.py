"""HDF5 files: validation of datasets, reading in blocks, and atomic writing."""

import importlib
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from tymbal.core.arrays import Array
from tymbal.core.atomic import write_file_atomically
from tymbal.core.errors import require

_MIN_MAPPED_BYTES = 2**20
_MAX_READ_BYTES = 2**29
_MAX_GROUP_DEPTH = 32


def get_hdf5_member(path: Path, group: Any, name: str) -> Any:
    """Return the member `name` of `group` in the file `path`. A dangling link raises an `InputError`."""
    member = group.get(name)
    require(member is not None, f"{path}: '{name}' links to an object that is missing. Copy the linked file with it.")
    return member


def find_hdf5_node(path: Path, file: Any, object_name: str) -> Any:
    """Return the node `object_name` (empty for the root) of the open `file`, descending through one-member groups."""
    require(not object_name or object_name in file, f"{path}: has no '{object_name}'. Name one of {list(file)[:12]}.")
    node = get_hdf5_member(path, file, object_name or "/")
    # The depth is limited because a group can contain itself.
    for _ in range(_MAX_GROUP_DEPTH):
        if isinstance(node, h5py.Group) and len(node) == 1:
            node = get_hdf5_member(path, node, *node)
    return node


def explain_missing_filter(dataset: Any) -> str | None:
    """Load the compression plugins if `dataset` needs one. Return why it cannot be decompressed, or None if it can."""
    properties = dataset.id.get_create_plist()
    for filter_id, *_ in map(properties.get_filter, range(properties.get_nfilters())):
        if not h5py.h5z.filter_avail(filter_id):
            # Importing registers Blosc, LZ4, Zstandard and others. It is deferred, since most files need none.
            importlib.import_module("hdf5plugin")
        if not h5py.h5z.filter_avail(filter_id):
            return f"needs the HDF5 compression filter {filter_id}, which is not installed"
    return None


def _require_virtual_sources(dataset: Any, prefix: str) -> None:
    """Raise an `InputError` that begins with `prefix` if a source of the virtual `dataset` is missing."""
    dataset_path = Path(dataset.file.filename)
    for source in dataset.virtual_sources():
        source_path = dataset_path if source.file_name == "." else dataset_path.parent / source.file_name
        require(
            source_path.is_file(), f"{prefix} takes values from {source_path}, which is missing. Copy that file too."
        )
        with h5py.File(source_path) as file:
            require(source.dset_name in file, f"{prefix} needs '{source.dset_name}' of {source_path}. Write it again.")
            explain_missing_filter(file[source.dset_name])


def require_complete_dataset(path: Path, dataset: Any) -> Any:
    """Return `dataset` of the file `path`, if all of its values can be read. HDF5 reads missing ones as zeros."""
    prefix = f"{path}: '{dataset.name[1:]}'"
    require(not dataset.external, f"{prefix} keeps its values in a raw file. Save them in the HDF5 file itself.")
    filter_problem = explain_missing_filter(dataset)
    require(not filter_problem, f"{prefix} {filter_problem}. Set HDF5_PLUGIN_PATH, or save it with gzip.")
    if dataset.is_virtual:
        _require_virtual_sources(dataset, prefix)
    elif dataset.size:
        is_allocated = dataset.id.get_space_status() == h5py.h5d.SPACE_STATUS_ALLOCATED
        require(is_allocated, f"{prefix} has shape {dataset.shape}, but is only partly written. Write it again.")
    return dataset


def read_dataset_blocks(dataset: Any, block_rows: int) -> Iterator[Array]:
    """Yield `dataset` in blocks of at most `block_rows` rows."""
    row_count = len(dataset)
    if row_count <= block_rows and dataset.nbytes < _MIN_MAPPED_BYTES:
        yield dataset[()]
        return
    row_bytes = dataset.nbytes // row_count
    offset = dataset.id.get_offset()
    # Values that are stored in NumPy's layout need no copy. Each block's pages are released with its memory map.
    if offset is not None and dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype, logical=True):
        for start in range(0, row_count, block_rows):
            shape = (min(block_rows, row_count - start), *dataset.shape[1:])
            yield np.asarray(np.memmap(dataset.file.filename, dataset.dtype, "r", offset + start * row_bytes, shape))
        return
    # A read decompresses every chunk that it touches, so reads end at chunk boundaries.
    chunk_rows = dataset.chunks[0] if dataset.chunks else 1
    aligned_rows = math.ceil(block_rows / chunk_rows) * chunk_rows
    read_rows = max(block_rows, min(aligned_rows, _MAX_READ_BYTES // max(row_bytes, 1)))
    for start in range(0, row_count, read_rows):
        values = dataset[start : start + read_rows]
        yield from (values[block_start : block_start + block_rows] for block_start in range(0, len(values), block_rows))


@contextmanager
def create_hdf5_file(path: str | Path) -> Iterator[Any]:
    """Yield a new HDF5 file, which replaces `path` when the block ends without error."""
    # HDF5 flushes its buffers when h5py releases a dataset, where a full disk cannot raise an error.
    access_properties = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    access_properties.set_cache(0, 0, 0, 0)
    access_properties.set_sieve_buf_size(0)
    # These are h5py's own bounds. Later layouts store the time, and equal content must give equal bytes.
    access_properties.set_libver_bounds(h5py.h5f.LIBVER_EARLIEST, h5py.h5f.LIBVER_LATEST)
    with (
        write_file_atomically(path) as temporary_path,
        h5py.File(h5py.h5f.create(bytes(temporary_path), fapl=access_properties)) as file,
    ):
        yield file

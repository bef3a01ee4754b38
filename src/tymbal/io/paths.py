"""File extensions, and object paths such as `FILE.root:TREE`, which name an object inside a file."""

import re
from pathlib import Path

HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf")
PARQUET_SUFFIXES = (".parquet", ".pq")
_CONTAINER_SUFFIX_PATTERN = "|".join(map(re.escape, (".root", ".npz", *HDF5_SUFFIXES)))
_OBJECT_PATH = re.compile(f"(.*(?:{_CONTAINER_SUFFIX_PATTERN})):(.+)", re.IGNORECASE)


def split_object_path(object_path: str | Path) -> tuple[Path, str]:
    """Split `object_path` into the file and the name of the tree, group or array in it, which is empty if absent."""
    match = _OBJECT_PATH.fullmatch(str(object_path))
    return (Path(match[1]), match[2]) if match else (Path(object_path), "")

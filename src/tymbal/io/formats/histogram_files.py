"""ROOT histograms and arrays of histograms, as tables with a row per histogram or lumisection."""

import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import polars as pl

from tymbal.core.errors import require, translate_read_errors
from tymbal.core.progress import log
from tymbal.io.arrays import map_npy
from tymbal.io.formats.named_arrays import StoredArray
from tymbal.io.formats.numpy_files import describe_member
from tymbal.io.formats.selection import check_value_count
from tymbal.io.frames import create_series, format_names
from tymbal.io.histogram_names import DEFAULT_NAME, NO_KEY, classify_histogram_column, parse_keys, remove_keys

_COUNT_CLASSES = {f"TH{dimension}{storage}" for dimension in "12" for storage in "CSILFD"}


def _is_selected(key: str, pattern: str) -> bool:
    """Return whether the ROOT object `key`, with or without its keys, is `pattern`, lies in it or matches it."""
    pattern = pattern.strip("/") or "*"
    return any(fnmatchcase(name, glob) for name in (key, remove_keys(key)) for glob in (pattern, f"{pattern}/*"))


def read_root_histograms(path: Path, pattern: str) -> pl.DataFrame | None:
    """Read the latest cycle of each TH1 and TH2 that `pattern` selects in `path`. Return None if there are only trees.

    The run and the lumisection come from the object's path, or else from the file name.
    """
    from tymbal.io.root import open_root

    rows = []
    with open_root(path) as directory:
        class_names = directory.classnames(cycle=False)
        selected = {key: class_name for key, class_name in class_names.items() if _is_selected(key, pattern)}
        for key in (key for key, class_name in selected.items() if class_name in _COUNT_CLASSES):
            histogram = directory[key]
            run, lumi = parse_keys(f"{key}/{path.stem}")
            row = {"name": remove_keys(key), "run": run, "lumi": lumi}
            for axis in "xy":
                members = histogram.member(f"f{axis.upper()}axis").all_members
                row |= {
                    f"{axis}bins": members["fNbins"],
                    f"{axis}min": members["fXmin"],
                    f"{axis}max": members["fXmax"],
                }
            rows.append(row | {"counts": pl.Series(histogram.values(flow=True).T.astype(np.float64).ravel())})
    if not rows and any(name == "TTree" or "RNTuple" in name for name in selected.values()):
        return None
    require(
        rows,
        f"{path}: has no TH1 or TH2{f' at {pattern!r}' if pattern else ''}. "
        f"It holds {format_names(class_names) or 'nothing'}.",
    )
    if skipped := {remove_keys(key) for key, name in selected.items() if name.startswith(("TProfile", "TH3"))}:
        log.info("%s: leaves out %s, which are profiles or TH3.", path, format_names(sorted(skipped)))
    return pl.DataFrame({name: [row[name] for row in rows] for name in rows[0]})


@contextmanager
def _open_arrays(path: Path, object_name: str) -> Iterator[tuple[Mapping[str, StoredArray], str]]:
    """Yield the arrays beside or below `object_name` in `path`, and the name of the one it selects, if any."""
    if path.suffix.lower() == ".npy":
        array = np.asarray(map_npy(path))
        array = array[None] if array.ndim == 1 and not array.dtype.names else array
        yield {DEFAULT_NAME: StoredArray(array.shape, array.dtype, lambda: array)}, ""
    elif path.suffix.lower() == ".npz":
        with zipfile.ZipFile(path) as archive:
            names = [name.removesuffix(".npy") for name in archive.namelist()]
            yield {name: describe_member(archive, name) for name in names}, object_name
    else:
        import h5py

        from tymbal.io.formats.hdf5_datasets import describe_dataset
        from tymbal.io.hdf5 import find_hdf5_node

        with h5py.File(path) as file:
            node = find_hdf5_node(path, file, object_name)
            is_dataset = isinstance(node, h5py.Dataset)
            members = (node.parent if is_dataset else node).items()
            arrays = {name: describe_dataset(path, item) for name, item in members if isinstance(item, h5py.Dataset)}
            yield arrays, node.name.rpartition("/")[2] if is_dataset else ""


def read_array_histograms(path: Path, object_name: str) -> pl.DataFrame | None:
    """Read the arrays of shape (N, *bin_shape) in the NumPy or HDF5 file `path`, or only the one `object_name`.

    Arrays of run and lumisection numbers are read too. The result is None if the file has only columns.
    """
    with translate_read_errors(path, "arrays"), _open_arrays(path, object_name) as (arrays, selected_name):
        roles = {name: classify_histogram_column(name) for name in arrays}
        names = [
            name
            for name, array in arrays.items()
            if len(array.shape) > 1 and not array.is_column and array.dtype.kind in "iuf"
            if (name == selected_name if selected_name else roles[name] != "metadata")
        ]
        if not names:
            return None
        shapes = [arrays[name].shape for name in names]
        check_value_count(path, shapes)
        row_count = shapes[0][0]
        key_names = [name for name in arrays if roles[name] in ("run", "lumi")]
        require(
            row_count
            and all(shape[0] == row_count for shape in shapes)
            and all(np.prod(arrays[name].shape) in (1, row_count) for name in key_names),
            f"{path}: holds {format_names(f'{name} {arrays[name].shape}' for name in names + key_names)}. Give arrays "
            "with the same, non-zero number of histograms on their first axis, or name one as FILE:ARRAY.",
        )
        file_keys = zip(("run", "lumi"), parse_keys(path.stem), strict=True)
        keys = {role: np.array(key) for role, key in file_keys if key != NO_KEY}
        keys |= {str(roles[name]): arrays[name].read() for name in key_names}
        columns = [create_series(role, np.resize(values, row_count)) for role, values in keys.items()]
        for name in names:
            counts = np.array(arrays[name].read(), np.float64, order="C")
            # Images often have a last axis of one channel.
            counts = counts[..., 0] if counts.ndim > 2 and counts.shape[-1] == 1 else counts
            columns.append(pl.Series(DEFAULT_NAME if roles[name] == "metadata" else name, counts))
    return pl.DataFrame(columns)

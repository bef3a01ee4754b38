"""Versioned files for models, calibrations and state: an uncompressed zip of NumPy arrays and one JSON header."""

import json
import math
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from tymbal.core.arrays import Array
from tymbal.core.atomic import write_file_atomically
from tymbal.core.errors import require, require_file, translate_read_errors

_HEADER = "tymbal.json"
_FORMAT_NAME = "a tymbal file"
_FOREIGN_FILE_MESSAGE = (
    "is not a file that tymbal wrote. Name a model or calibration, and check the order of the arguments."
)


@dataclass(frozen=True)
class StoredFile:
    """The content of a stored file."""

    kind: str
    version: int
    meta: dict[str, Any]
    arrays: dict[str, Array]


def save(path: str | Path, kind: str, version: int, meta: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
    """Write `meta` and `arrays` to `path` atomically, as format `version` of `kind`. The bytes are deterministic."""
    require_replaceable(path, kind)
    with write_file_atomically(path) as temporary_path, zipfile.ZipFile(temporary_path, "w") as archive:
        header = {"kind": kind, "version": version, "meta": dict(meta), "arrays": list(arrays)}
        archive.writestr(zipfile.ZipInfo(_HEADER), json.dumps(header, indent=1))
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def _read_signature(path: Path) -> bytes:
    """Read a zip's 30-byte local header, which begins with PK, and the name of the header member that follows it."""
    with path.open("rb") as file:
        return file.read(30 + len(_HEADER))


def require_replaceable(output: str | Path, kind: str) -> None:
    """Raise `InputError` if `output` exists, is not empty, and is not a stored file of this `kind`.

    `save` checks this. A command also calls it before a long computation.
    """
    path = Path(output)
    if path.is_file() and (signature := _read_signature(path)):
        remedy = "which would be lost. Choose another output name, or delete the file."
        require(signature.endswith(_HEADER.encode()), f"{path}: holds other data, {remedy}")
        # A truncated stored file has no zip directory, so it holds nothing that could be lost.
        existing_kind = read_kind(path) if zipfile.is_zipfile(path) else kind
        require(existing_kind == kind, f"{path}: holds a {existing_kind}, {remedy}")


def _open_archive(path: str | Path) -> zipfile.ZipFile:
    require(_read_signature(require_file(path)).startswith(b"PK"), f"{path}: {_FOREIGN_FILE_MESSAGE}")
    return zipfile.ZipFile(path)


def _read_header(path: str | Path, archive: zipfile.ZipFile) -> Any:
    # Nothing is compressed, so no member can unpack to more than the file's own size.
    is_uncompressed = all(member.compress_type == zipfile.ZIP_STORED for member in archive.infolist())
    require(is_uncompressed and _HEADER in archive.namelist(), f"{path}: {_FOREIGN_FILE_MESSAGE}")
    header = json.loads(archive.read(_HEADER))
    field_types = {"kind": str, "version": int, "meta": dict, "arrays": list}
    require(
        all(type(header[name]) is expected_type for name, expected_type in field_types.items())
        and header["version"] > 0,
        f"{path}: is damaged in its header. Copy or write it again.",
    )
    return header


def read_npy_header(npy_file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """Read the shape and dtype from the open file `npy_file`, then rewind it. NumPy allocates these before reading."""
    is_version_1 = np.lib.format.read_magic(npy_file) == (1, 0)
    read_header = np.lib.format.read_array_header_1_0 if is_version_1 else np.lib.format.read_array_header_2_0
    shape, _, dtype = read_header(npy_file)
    npy_file.seek(0)
    return shape, dtype


def read_kind(path: str | Path) -> str:
    """Read the kind of the stored file `path`, such as `circuit` or `teacher`."""
    with translate_read_errors(path, _FORMAT_NAME), _open_archive(path) as archive:
        return str(_read_header(path, archive)["kind"])


def load(path: str | Path, kind: str, version: int) -> StoredFile:
    """Read `path`, which must be of this `kind` and of format `version` or earlier. Zip checksums detect damage."""
    with translate_read_errors(path, _FORMAT_NAME), _open_archive(path) as archive:
        header = _read_header(path, archive)
        require(header["kind"] == kind, f"{path}: holds a {header['kind']}, not a {kind}. Name a {kind} file.")
        require(
            header["version"] <= version,
            f"{path}: has format {header['version']}, and this release reads up to {version}. Upgrade tymbal.",
        )
        arrays, remaining_bytes = {}, Path(path).stat().st_size
        # The zip's own directory has no checksum, and damage to it can hide a member.
        for name in header["arrays"]:
            message = f"{path}: is damaged in '{name}'. Copy or write it again."
            with archive.open(f"{name}.npy") as member:
                shape, dtype = read_npy_header(member)
                remaining_bytes -= math.prod(shape) * dtype.itemsize
                require(remaining_bytes >= 0 and dtype.isnative, message)
                arrays[name] = np.lib.format.read_array(member, allow_pickle=False)
                require(not member.read(1), message)
        return StoredFile(kind, header["version"], header["meta"], arrays)

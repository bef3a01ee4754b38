"""Which files of a directory hold data, and in which order they are read."""

import re
from collections.abc import Iterable
from pathlib import Path

from tymbal.core.errors import require
from tymbal.io.formats.registry import BINARY_FORMATS

BINARY_TABLE_SUFFIXES = {suffix for table_format in BINARY_FORMATS for suffix in table_format.suffixes}
TEMPORARY_NAME = re.compile(
    r"^[.#~]|~$|[._](tmp|temp|part|partial|filepart|crdownload|inprogress|open|swp|lock|bak)$|\.(tmp|temp)\.",
    re.IGNORECASE,
)
_DATA_SUFFIXES = {".dat", ".bin", ".raw", ".txt", ".csv", ".tsv", ".gz", *BINARY_TABLE_SUFFIXES}
_SIDECAR_SUFFIXES = {".md5", ".sha1", ".sha256", ".json", ".log", ".xml", ".yaml", ".tymbal"}


def sort_naturally(names: Iterable[str]) -> list[str]:
    """Sort `names`, comparing runs of digits as numbers, so that `run_9` precedes `run_10`."""

    def build_key(name: str) -> list[str | int]:
        """Split `name` into alternating text and integer parts."""
        return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name))]

    return sorted(names, key=build_key)


def has_data_suffix(name: str) -> bool:
    """Return whether the file `name` may hold data, as opposed to a checksum, a log or a calibration."""
    suffixes = [suffix for suffix in Path(name.lower()).suffixes if not suffix[1:].isdecimal()]
    return not suffixes or (suffixes[-1] not in _SIDECAR_SUFFIXES and not _DATA_SUFFIXES.isdisjoint(suffixes))


def list_data_files(paths: Iterable[str | Path]) -> list[Path]:
    """Replace each directory in `paths` by its data files in natural order, without temporary and empty ones."""
    files = []
    for path in map(Path, paths):
        if path.is_dir():
            non_empty_names = (file.name for file in path.iterdir() if file.is_file() and file.stat().st_size)
            names = [name for name in non_empty_names if has_data_suffix(name) and not TEMPORARY_NAME.search(name)]
            require(names, f"{path}: holds no data files. Name a directory with runs or event tables.")
            files += [path / name for name in sort_naturally(names)]
        else:
            files.append(path)
    return files

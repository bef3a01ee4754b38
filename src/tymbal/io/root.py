"""Opening of ROOT files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import uproot

from tymbal.core.errors import require, translate_read_errors


@contextmanager
def open_root(path: Path) -> Iterator[Any]:
    """Yield the top directory of the ROOT file `path`. Within the block, damage raises an `InputError`."""
    versions_by_model = {
        model: dict(model.known_versions) for model in uproot.classes.values() if hasattr(model, "known_versions")
    }
    try:
        # uproot would parse a file name as a URL. On a local file, its reader threads only cost time.
        with (
            translate_read_errors(path, "a ROOT file"),
            path.open("rb") as source,
            uproot.open(source, array_cache=None, use_threads=False) as directory,
        ):
            is_complete = directory.file.fEND <= path.stat().st_size
            require(is_complete, f"{path}: the file is truncated. Copy or write it again.")
            yield directory
    finally:
        # On damage uproot replaces its models of ROOT's classes, and then cannot read the next, intact file.
        for model, versions in versions_by_model.items():
            model.known_versions = versions

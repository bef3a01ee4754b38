"""Download of named files from a Zenodo record, directly or from its archives."""

import shutil
import tarfile
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import IO
from urllib.parse import quote

from tymbal.core.atomic import write_file_atomically
from tymbal.core.errors import InputError, require, translate_read_errors
from tymbal.study.datasets.download import DownloadClient, RemoteFile

_ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")


def _iterate_members(archive: Path) -> Iterator[tuple[str, IO[bytes]]]:
    if archive.suffix.lower() == ".zip":
        with zipfile.ZipFile(archive) as zip_file:
            yield from ((name, zip_file.open(name)) for name in zip_file.namelist())
    else:
        with tarfile.open(archive) as tar_file:
            yield from (
                (item.name, file) for item in tar_file if item.isfile() and (file := tar_file.extractfile(item))
            )


def _count_shared_components(name: str, target: str) -> int:
    """Count the trailing path components that `name` and `target` share."""
    pairs = list(zip(reversed(name.split("/")), reversed(target.split("/")), strict=False))
    return next((index for index, (left, right) in enumerate(pairs) if left != right), len(pairs))


def _find_closest_name(names: list[str], target: str, source: str | Path) -> str | None:
    """Find the entry of `names` with the file name of `target` and the most of its directories."""
    max_count = max((_count_shared_components(name, target) for name in names), default=0)
    matches = [name for name in names if max_count and _count_shared_components(name, target) == max_count]
    require(len(matches) < 2, f"{source}: any of {matches} could be {target}. Set its full path in the manifest.")
    return matches[0] if matches else None


def _extract_members(archive: Path, pending_paths: dict[str, Path]) -> None:
    """Extract and remove each entry of `pending_paths` that is in `archive`. No member name is used as a path."""
    with translate_read_errors(archive, "an archive"):
        names = [name for name, _ in _iterate_members(archive)]
        targets_by_member = {_find_closest_name(names, target, archive): target for target in pending_paths}
        for name, source in _iterate_members(archive):
            if name in targets_by_member:
                with (
                    write_file_atomically(pending_paths.pop(targets_by_member.pop(name))) as temporary_path,
                    temporary_path.open("wb") as file,
                ):
                    shutil.copyfileobj(source, file)


def fetch_from_zenodo(
    client: DownloadClient, zenodo_url: str, record_id: int, destinations: Mapping[str, Path], directory: Path
) -> None:
    """Download each file named in `destinations` from `record_id`, directly or from an archive kept in `directory`."""
    url = f"{zenodo_url}/api/records/{record_id}"
    with client.open_record(url) as response:
        remote_files = {
            file["key"]: RemoteFile(
                f"{zenodo_url}/records/{record_id}/files/{quote(file['key'])}?download=1",
                file["checksum"],
                file["size"],
            )
            for file in response["files"]
        }
    pending_paths = dict(destinations)
    for name in destinations:
        if key := _find_closest_name(list(remote_files), name, url):
            client.fetch_file(remote_files[key], pending_paths.pop(name))
    for key, remote_file in remote_files.items():
        if pending_paths and key.lower().endswith(_ARCHIVE_SUFFIXES):
            client.fetch_file(remote_file, archive := directory / PurePosixPath(key).name)
            _extract_members(archive, pending_paths)
    if pending_paths:
        raise InputError(
            f"{url}: has no {', '.join(pending_paths)}, directly or in an archive. "
            f"It contains {', '.join(remote_files) or 'none'}. "
            f"Copy all {len(destinations)} files to {directory}, or set other paths in the config."
        )

"""The published data sets: their manifest, and the paths of their files. Nothing here uses the network."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal

from annotated_types import Interval, MinLen

from tymbal.calo.settings import SampleSettings, SplitFiles
from tymbal.core.errors import require, translate_read_errors
from tymbal.core.settings import Pattern, PositiveInt, parse_settings
from tymbal.io.config_file import read_config
from tymbal.study.config.downloads import Downloads
from tymbal.study.config.normalization import merge_config

DOWNLOAD_DIRECTORY = Path("downloads")
RECIPE_DIGEST_PATH = DOWNLOAD_DIRECTORY / "opendata/cmssw/digest"
"""The digest of the configuration and container that made the images. A change fetches every raw file again."""

ValueBySplit = Annotated[dict[Literal["train", "validation", "test"], str], MinLen(3)]


@dataclass(frozen=True)
class DerivedImages:
    """Images that their authors have split, and keep in a Git repository."""

    repository: str
    commit: str
    files: ValueBySplit
    """The path of each split in the repository."""
    blobs: ValueBySplit
    """The Git hash of each split."""
    origin: str

    @property
    def paths(self) -> dict[str, str]:
        """The local path of each split."""
        directory = DOWNLOAD_DIRECTORY / "derived" / self.commit[:7]
        return {split: str(directory / PurePosixPath(file).name) for split, file in self.files.items()}


@dataclass(frozen=True)
class OpenDataRecord:
    """Raw files on the CERN Open Data portal."""

    record: int
    files: Annotated[int, Interval(ge=1, le=100_000)]
    bytes: int
    """The total size of all files."""
    global_tag: Annotated[str, Pattern(r"^\w+$")]
    simulation: bool
    origin: str
    default_files: PositiveInt = 1
    """The number of files to fetch, unless the config sets another."""
    pull_request: str | None = None
    """The unmerged pull request of the portal that defines the record, if the portal may not serve it yet."""

    @property
    def listing_path(self) -> Path:
        """The local copy of the portal's file list."""
        return DOWNLOAD_DIRECTORY / f"opendata/{self.record}/files.json"

    def read_listing(self) -> list[dict[str, Any]]:
        """Read the `path`, `checksum`, `size` and `availability` of each file, as the portal listed them."""
        with translate_read_errors(self.listing_path, "JSON"):
            return list(json.loads(self.listing_path.read_text()))

    def get_image_path(self, index: int) -> str:
        """Return the path of the images of the file at `index` in the listing."""
        return str(self.listing_path.parent / self.global_tag / f"{index}.h5")

    def list_pending_indices(self, file_count: int) -> list[int]:
        """List those of the first `file_count` files that have no images yet, or only those of an earlier recipe."""
        recipe_time = RECIPE_DIGEST_PATH.stat().st_mtime if RECIPE_DIGEST_PATH.exists() else 0
        paths = (Path(self.get_image_path(index)) for index in range(file_count))
        return [index for index, path in enumerate(paths) if not path.exists() or path.stat().st_mtime < recipe_time]


@dataclass(frozen=True)
class DriftEvents:
    """Tables of events in a Zenodo record."""

    record: int
    files: tuple[str, ...]

    @property
    def paths(self) -> dict[str, Path]:
        """The local path of each table, by its name in the record."""
        return {name: DOWNLOAD_DIRECTORY / "drift" / PurePosixPath(name).name for name in self.files}


@dataclass(frozen=True)
class Manifest:
    """Every data set by name."""

    derived: dict[str, DerivedImages]
    opendata: dict[str, OpenDataRecord]
    drift: DriftEvents

    def get_record(self, record_id: int | str) -> OpenDataRecord:
        """Return the Open Data record with the portal's ID `record_id`."""
        return next(record for record in self.opendata.values() if record.record == int(record_id))

    def is_download(self, path: str | Path) -> bool:
        """Return whether a download job produces `path`."""
        derived_paths = [Path(file) for images in self.derived.values() for file in images.paths.values()]
        path = Path(path)
        return path in (*derived_paths, *self.drift.paths.values()) or path.match("downloads/opendata/*/*/*.h5")

    def count_raw_files(self, requests: Iterable[tuple[SampleSettings, Downloads]]) -> dict[OpenDataRecord, int]:
        """Count the files of each record that `requests`, samples with their download settings, need."""
        counts: dict[OpenDataRecord, int] = {}
        for sample, settings in requests:
            if not sample.paths and (record := self.opendata.get(str(sample.dataset))):
                limit = min(filter(None, (sample.raw_files, settings.raw_files)), default=record.default_files)
                counts[record] = max(counts.get(record, 0), min(limit, record.files))
        return counts

    def resolve_sample(self, sample: SampleSettings, settings: Downloads) -> SampleSettings:
        """Replace the data set of `sample` by its files, as limited by `settings`. The user's own files override it."""
        if sample.dataset is None:
            return sample
        resolve = partial(replace, sample, dataset=None, raw_files=None)
        if sample.paths:
            return resolve()
        if images := self.derived.get(sample.dataset):
            return resolve(
                split_files=SplitFiles(**{split: (path,) for split, path in images.paths.items()}),
                origin=sample.origin or images.origin,
            )
        known_names = ", ".join([*self.derived, *self.opendata])
        require(
            sample.dataset in self.opendata,
            f"config: there is no dataset '{sample.dataset}'. Use one of: {known_names}.",
        )
        ((record, file_count),) = self.count_raw_files([(sample, settings)]).items()
        return resolve(
            files=tuple(map(record.get_image_path, range(file_count))), origin=sample.origin or record.origin
        )


def load_manifest(path: str | Path, settings: Downloads) -> Manifest:
    """Load the manifest at `path`, with the changes in the file `settings.manifest`."""
    overrides = read_config(settings.manifest) if settings.manifest else {}
    return parse_settings(Manifest, merge_config(read_config(path), overrides))


def describe_pending_downloads(file_counts: dict[OpenDataRecord, int], recipe_digest: str | None = None) -> str:
    """Describe the bytes that remain to fetch for `file_counts`, or return an empty string if there are none.

    Until a record is listed, its files count at their mean size. A new `recipe_digest` makes every file pending.
    """
    pending_count = 0
    byte_count = 0
    is_exact = True
    has_changed = (
        recipe_digest and RECIPE_DIGEST_PATH.exists() and RECIPE_DIGEST_PATH.read_text().strip() != recipe_digest
    )
    for record, file_count in file_counts.items():
        pending_indices = list(range(file_count)) if has_changed else record.list_pending_indices(file_count)
        pending_count += len(pending_indices)
        if record.listing_path.exists():
            byte_count += sum(
                file["size"] for index, file in enumerate(record.read_listing()) if index in pending_indices
            )
        else:
            byte_count += record.bytes * len(pending_indices) // record.files
            is_exact &= len(pending_indices) in (0, record.files)
    if not pending_count:
        return ""
    size = f"{byte_count:,} bytes ({byte_count / 1e9:,.1f} GB)" if is_exact else f"about {byte_count / 1e9:,.1f} GB"
    reason = ", since CMSSW's image or configuration has changed" if has_changed else ""
    return f"To fetch from CMS Open Data: {size} in {pending_count} raw file{'s' * (pending_count > 1)}{reason}"

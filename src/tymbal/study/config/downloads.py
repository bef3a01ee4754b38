"""Settings of the downloads."""

from dataclasses import dataclass
from typing import Annotated

from annotated_types import Interval

from tymbal.core.settings import Pattern, PositiveInt, ValidatedSettings

ServerUrl = Annotated[str, Pattern(r"^https?://.*[^/]$")]


@dataclass(frozen=True)
class Downloads(ValidatedSettings):
    """The real data. They are stored in `downloads/`, for all profiles."""

    raw_files: PositiveInt | None = None
    """Maximum number of raw files to fetch of each Open Data record. By default the manifest's `default_files`."""
    at_once: Annotated[int, Interval(ge=1, le=1000)] = 8
    """Maximum number of raw files to fetch or convert concurrently. Each takes up to 7 GB of disk."""
    cmssw_image: str = "docker://cmsopendata/cmssw_10_6_30-slc7_amd64_gcc700"
    """The container with CMSSW 10.6.30: a URL, or a copy on disk."""
    github: ServerUrl = "https://raw.githubusercontent.com"
    """The server of the derived images, or a mirror of it, with no trailing slash."""
    zenodo: ServerUrl = "https://zenodo.org"
    """The server of the drift-tube events, or a mirror of it."""
    portal: ServerUrl = "https://opendata.cern.ch"
    """The server of CMS Open Data, or a mirror of it."""
    manifest: str | None = None
    """A YAML file of changes to `resources/downloads.yaml`, which names the data sets and their checksums."""
    retries: Annotated[int, Interval(ge=0, le=20)] = 6
    """Number of retries after consecutive failures."""
    pause_s: Annotated[float, Interval(ge=0, le=600)] = 1.0
    """The first delay between retries. It doubles, and a server's Retry-After overrides it."""

"""Downloads that resume, retry and verify. A file has its final name only once its checksum matches."""

import hashlib
import os
import re
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import requests
from filelock import FileLock
from requests.adapters import HTTPAdapter
from urllib3 import Retry

from tymbal.core.errors import TymbalError, require
from tymbal.core.progress import log, track_progress

_CHECKSUM_PATTERN = re.compile(r"(adler32|md5|sha256|git-blob):[0-9a-f]+")
_RETRY_STATUSES = (408, 429, 500, 502, 503, 504)
_TIMEOUT_S = 60
# A dropped connection loses the chunk in transit.
_CHUNK_BYTES = 2**16


class NotFoundError(TymbalError):
    """The server responded with status 404."""


@dataclass(frozen=True)
class RemoteFile:
    """A file on a server."""

    url: str
    checksum: str
    """`ALGORITHM:HEX`, where the algorithm is adler32, md5, sha256 or git-blob."""
    size: int | None = None
    """In bytes, if known."""

    def __post_init__(self) -> None:
        require(
            _CHECKSUM_PATTERN.fullmatch(self.checksum),
            f"{self.url}: {self.checksum!r} is invalid. Write ALGORITHM:HEX, with adler32, md5, sha256 or git-blob.",
        )


def compute_checksum(path: Path, algorithm: str) -> str:
    """Compute the checksum of `path` as `ALGORITHM:HEX`. The `algorithm` git-blob is that of `git hash-object`."""
    with path.open("rb") as file:
        if algorithm == "adler32":
            checksum = 1
            while chunk := file.read(2**20):
                checksum = zlib.adler32(chunk, checksum)
            return f"{algorithm}:{checksum:08x}"
        name = "sha1" if algorithm == "git-blob" else algorithm
        header = b"blob %d\0" % path.stat().st_size if algorithm == "git-blob" else b""
        digest = hashlib.file_digest(file, lambda: hashlib.new(name, header, usedforsecurity=False))
        return f"{algorithm}:{digest.hexdigest()}"


def _get_file_size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


@dataclass(frozen=True)
class DownloadClient:
    """Fetches over HTTP, and waits for a busy server as long as its Retry-After asks."""

    retries: int = 6
    """Number of retries after consecutive failures. A connection that delivers new bytes resets the count."""
    pause_s: float = 1.0
    """The first delay between retries, in seconds. It doubles."""

    @contextmanager
    def _send_request(self, url: str, headers: dict[str, str]) -> Iterator[requests.Response]:
        retry = Retry(
            self.retries, backoff_factor=self.pause_s, status_forcelist=_RETRY_STATUSES, raise_on_status=False
        )
        with requests.Session() as session:
            # Zenodo refuses clients that do not identify themselves.
            session.headers["User-Agent"] = f"tymbal/{version('tymbal')}"
            for scheme in ("http://", "https://"):
                session.mount(scheme, HTTPAdapter(max_retries=retry))
            try:
                response = session.get(url, headers=headers, stream=True, timeout=_TIMEOUT_S)
            except requests.RequestException as error:
                raise TymbalError(f"{url}: no response ({error}). Check the network and the URL.") from error
            with response:
                if not response.ok and not ("Range" in headers and response.status_code == 416):
                    remedy = (
                        "Try again later"
                        if response.status_code in _RETRY_STATUSES
                        else "Check that it is still published"
                    )
                    error_type = NotFoundError if response.status_code == 404 else TymbalError
                    raise error_type(f"{url}: the server returned {response.status_code} {response.reason}. {remedy}.")
                yield response

    def _call_with_retries[Result](
        self, url: str, request: Callable[[], Result], get_received_size: Callable[[], int] = lambda: 0
    ) -> Result:
        """Call `request` again while its connection to `url` fails. A new maximum size resets the failure count."""
        max_size = get_received_size()
        failure_count = 0
        while True:
            try:
                return request()
            except requests.RequestException as error:
                failure_count = 0 if get_received_size() > max_size else failure_count + 1
                max_size = max(max_size, get_received_size())
                if failure_count > self.retries:
                    raise TymbalError(
                        f"{url}: the connection failed repeatedly ({error}). Run again to resume."
                    ) from error
                log.info("%s: the connection failed, retrying", url)
                time.sleep(min(self.pause_s * 2 ** (failure_count - 1), Retry.DEFAULT_BACKOFF_MAX))

    def fetch_json(self, url: str) -> Any:
        """Fetch and decode the JSON response of `url`."""

        def request_json() -> Any:
            try:
                with self._send_request(url, {"Accept": "application/json"}) as response:
                    return response.json()
            except requests.JSONDecodeError as error:
                raise TymbalError(f"{url}: the response is not JSON. Check the URL, and any proxy.") from error

        return self._call_with_retries(url, request_json)

    @contextmanager
    def open_record(self, url: str) -> Iterator[Any]:
        """Yield the JSON response of `url`. A key that the block finds missing becomes an error that names `url`."""
        record = self.fetch_json(url)
        try:
            yield record
        except (AttributeError, KeyError, TypeError) as error:
            raise TymbalError(f"{url}: the response is not a record with files ({error!r}). Check the URL.") from error

    def _append_missing_bytes(self, remote_file: RemoteFile, partial_path: Path) -> None:
        """Request the bytes of `remote_file` that `partial_path` lacks, once."""
        offset = _get_file_size(partial_path)
        # A range counts the bytes as sent, so they must not be compressed in transit.
        headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={offset}-"} if offset else {})
        with self._send_request(remote_file.url, headers) as response:
            if response.status_code == 416:
                return
            # A server that ignores the range sends the whole file.
            content_range = re.match(r"bytes (\d+)-", response.headers.get("Content-Range", ""))
            with partial_path.open("ab") as file:
                file.truncate(
                    min(offset, int(content_range[1])) if content_range and response.status_code == 206 else 0
                )
                chunk_count = (
                    -(-(remote_file.size - _get_file_size(partial_path)) // _CHUNK_BYTES) if remote_file.size else None
                )
                for chunk in track_progress(
                    response.iter_content(_CHUNK_BYTES), f"{remote_file.url}, chunks of 64 KiB", chunk_count
                ):
                    file.write(chunk)
                    if remote_file.size is not None and file.tell() > remote_file.size:
                        return
                file.flush()
                os.fsync(file.fileno())
        if remote_file.size and offset < _get_file_size(partial_path) < remote_file.size:
            raise requests.ConnectionError(
                f"the response ended at byte {_get_file_size(partial_path)} of {remote_file.size}"
            )

    def fetch_file(self, remote_file: RemoteFile, path: str | Path) -> None:
        """Download `remote_file` to `path`, unless it exists. A rerun resumes the unverified `PATH.part`."""
        path = Path(path)
        algorithm = remote_file.checksum.partition(":")[0]
        partial_path = path.with_name(f"{path.name}.part")
        path.parent.mkdir(parents=True, exist_ok=True)
        # Studies in several directories may share their downloads.
        with FileLock(path.with_name(f".{path.name}.lock")):
            if path.exists() and compute_checksum(path, algorithm) == remote_file.checksum:
                return
            # Corruption in transit or on disk gets one retry. A second mismatch means that the server has another file.
            for _ in range(2):
                self._call_with_retries(
                    remote_file.url,
                    request=lambda: self._append_missing_bytes(remote_file, partial_path),
                    get_received_size=lambda: _get_file_size(partial_path),
                )
                if (checksum := compute_checksum(partial_path, algorithm)) == remote_file.checksum:
                    partial_path.replace(path)
                    return
                log.warning("%s: the checksum is %s, not %s", remote_file.url, checksum, remote_file.checksum)
                partial_path.unlink()
        raise TymbalError(
            f"{remote_file.url}: the checksum is {checksum}, not {remote_file.checksum}, so the download was deleted. "
            "The server's file is different or corrupt. Retry later, or use a mirror."
        )

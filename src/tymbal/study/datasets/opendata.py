"""The files of a record on the CERN Open Data portal."""

from pathlib import PurePosixPath
from urllib.parse import quote, urlsplit

from tymbal.study.datasets.download import DownloadClient


def _normalize_checksum(text: str) -> str:
    """Return `text` as `ALGORITHM:HEX`. Records differ in spaces and leading zeros, and some omit the algorithm."""
    algorithm, _, digits = text.lower().rpartition(":")
    return f"{algorithm or 'adler32'}:{digits.strip():0>8}"


def list_opendata_files(client: DownloadClient, portal_url: str, record_id: int) -> list[dict[str, str | int]]:
    """List the `path`, `checksum`, `size` and `availability` of each ROOT file of `record_id` at the URL `portal_url`.

    The portal lists files directly or in file indices. The result is sorted by file name: CMS names files at random, so
    the first few are an unbiased sample of the runs.
    """
    with client.open_record(f"{portal_url}/api/records/{record_id}") as response:
        direct_files = response["metadata"].get("files") or []
        indexed_files = [file for index in response["metadata"].get("_file_indices") or () for file in index["files"]]
        if not indexed_files:
            # An index that the portal has not expanded is one of the record's own files.
            for key in (file.get("key", "") for file in direct_files):
                if key.endswith("_file_index.json"):
                    indexed_files += client.fetch_json(f"{portal_url}/record/{record_id}/files/{quote(key)}")
        files = {
            "/" + urlsplit(file["uri"]).path.lstrip("/"): file
            for file in [*direct_files, *indexed_files]
            if file.get("uri", "").endswith(".root")
        }
        return [
            {
                "path": path,
                "checksum": _normalize_checksum(file["checksum"]),
                "size": int(file["size"]),
                "availability": file.get("availability", "online"),
            }
            for path, file in sorted(files.items(), key=lambda item: PurePosixPath(item[0]).name)
        ]

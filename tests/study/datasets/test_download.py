import hashlib
import io
import json
import subprocess
import sys
import tarfile
import threading
import time
import zipfile
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.servers import start_server
from tymbal.core.errors import InputError, TymbalError
from tymbal.study.datasets.download import DownloadClient, RemoteFile, compute_checksum
from tymbal.study.datasets.opendata import list_opendata_files
from tymbal.study.datasets.zenodo import fetch_from_zenodo

BODY = np.random.default_rng(0).bytes(400_000)
CORRUPT_BODY = BODY[:1000] + b"x" + BODY[1001:]
CLIENT = DownloadClient(retries=3, pause_s=0)


def format_md5(body):
    return f"md5:{hashlib.md5(body).hexdigest()}"


@pytest.fixture
def server():
    with start_server() as server:
        server.files["/f"] = BODY
        yield server


def download_file(server, directory, *faults, size=None, client=CLIENT):
    """Download `/f` while `server` injects `faults`, and return the first byte offset of each request."""
    server.faults["/f"], server.requests = list(faults), []
    client.fetch_file(RemoteFile(f"{server.url}/f", format_md5(BODY), size), directory / "f")
    assert (directory / "f").read_bytes() == BODY
    assert not (directory / "f.part").exists()
    return [start for _, start, _ in server.requests]


def test_compute_checksum_matches_git_and_published_values(tmp_path):
    (path := tmp_path / "f").write_bytes(BODY * 3)
    blob = subprocess.run(["git", "hash-object", path], capture_output=True, text=True, check=True).stdout.strip()
    assert compute_checksum(path, "git-blob") == f"git-blob:{blob}"
    assert compute_checksum(path, "adler32") == f"adler32:{zlib.adler32(BODY * 3):08x}"
    path.write_bytes(b"abc")
    assert compute_checksum(path, "adler32") == "adler32:024d0127"
    assert compute_checksum(path, "md5") == "md5:900150983cd24fb0d6963f7d28e17f72"


def test_fetch_file_resumes_while_connections_deliver_bytes(server, tmp_path):
    start_offsets = download_file(
        server, tmp_path, *[{"drop_after": 2**16}] * 6, client=DownloadClient(retries=1, pause_s=0)
    )
    assert start_offsets == [None, *range(2**16, len(BODY), 2**16)]


def test_fetch_file_resumes_short_response_of_known_size(server, tmp_path):
    assert download_file(server, tmp_path, {"drop_after": 99_999, "no_length": True}, size=len(BODY)) == [None, 99_999]


@pytest.mark.parametrize("fault", [{"ignore_range": True}, {"start": 1234}])
def test_fetch_file_accepts_more_than_requested_range(server, tmp_path, fault):
    assert download_file(server, tmp_path, {"drop_after": 2**17}, fault) == [None, 2**17]


@pytest.mark.parametrize("status", [429, 503])
def test_fetch_file_honours_retry_after(server, tmp_path, status):
    download_file(server, tmp_path, {"status": status}, {"status": status, "headers": {"Retry-After": 1}})
    delays_s = np.diff([timestamp for *_, timestamp in server.requests])
    assert len(delays_s) == 2
    assert delays_s[1] >= 1


def test_fetch_file_restarts_after_checksum_mismatch(server, tmp_path):
    assert download_file(server, tmp_path, {"body": CORRUPT_BODY}) == [None, None]


@pytest.mark.parametrize(
    ("partial_content", "start_offsets"),
    [(BODY[:5], [5]), (BODY, [400_000]), (CORRUPT_BODY[:2000], [2000, None]), (BODY * 2, [800_000, None])],
    ids=["prefix", "complete", "corrupt", "oversized"],
)
def test_fetch_file_recovers_from_any_partial_file(server, tmp_path, partial_content, start_offsets):
    (tmp_path / "f.part").write_bytes(partial_content)
    assert download_file(server, tmp_path) == start_offsets


def test_fetch_file_verifies_existing_file_without_download(server, tmp_path):
    (tmp_path / "f").write_bytes(CORRUPT_BODY)
    assert (download_file(server, tmp_path), download_file(server, tmp_path)) == ([None], [])


@pytest.mark.parametrize(
    ("fault", "cause", "request_count"),
    [
        ({"body": CORRUPT_BODY}, "the checksum is md5:.*download was deleted", 2),
        ({"status": 404}, "returned 404 Not Found", 1),
        ({"status": 503}, "returned 503.*later", 4),
        ({"disconnect": True}, "no response", 4),
        ({"drop_after": 2**17, "ignore_range": True}, "failed repeatedly", 5),
    ],
)
def test_fetch_file_reports_cause_and_leaves_no_file(server, tmp_path, fault, cause, request_count):
    with pytest.raises(TymbalError, match=f"{server.url}/f: .*{cause}"):
        download_file(server, tmp_path, *[fault] * 50)
    assert (len(server.requests), (tmp_path / "f").exists()) == (request_count, False)


FAULTS = st.one_of(
    st.sampled_from([{"status": 429}, {"status": 503}, {"disconnect": True}]),
    st.fixed_dictionaries({"drop_after": st.integers(0, len(BODY)), "ignore_range": st.booleans()}),
)


@given(faults=st.lists(FAULTS, max_size=8), corrupt_index=st.integers(0, 8))
def test_fetch_file_survives_random_fault_sequence(tmp_path_factory, faults, corrupt_index):
    faults = [fault | {"body": CORRUPT_BODY} if index == corrupt_index else fault for index, fault in enumerate(faults)]
    with start_server() as server:
        server.files["/f"] = BODY
        assert download_file(server, tmp_path_factory.mktemp("f"), *faults, client=DownloadClient(retries=8, pause_s=0))


def test_fetch_file_resumes_after_kill(server, tmp_path):
    kill_event = threading.Event()
    server.faults["/f"] = [{"drop_after": 200_000, "callback": kill_event.wait}]
    code = "import sys; from tymbal.study.datasets.download import *"
    code += "; DownloadClient().fetch_file(RemoteFile(*sys.argv[1:3]), sys.argv[3])"
    with subprocess.Popen([sys.executable, "-c", code, f"{server.url}/f", format_md5(BODY), tmp_path / "f"]) as process:
        while process.poll() is None and not any(
            partial_path.stat().st_size for partial_path in tmp_path.glob("*.part")
        ):
            time.sleep(0.01)
        process.kill()
    kill_event.set()
    assert not (tmp_path / "f").exists()
    (start,) = download_file(server, tmp_path)
    assert 0 < start <= 200_000


def test_fetch_file_downloads_once_for_concurrent_callers(server, tmp_path):
    server.faults["/f"] = [{"drop_after": 2**17, "callback": lambda: time.sleep(0.2)}]
    with ThreadPoolExecutor() as pool:
        list(pool.map(CLIENT.fetch_file, [RemoteFile(f"{server.url}/f", format_md5(BODY))] * 2, [tmp_path / "f"] * 2))
    assert [start for _, start, _ in server.requests] == [None, 2**17]


@pytest.mark.parametrize("form", ["direct", "expanded indices", "index files"])
def test_list_opendata_files_reads_each_record_form(server, data, form):
    (record,) = json.loads((data / "calo/opendata_record_93953.json").read_text())
    file_indices = {"A_file_index.json": record["files"][9:], "B_file_index.json": record["files"][:9]}
    if form != "direct":
        record["files"] = [
            {"key": key, "size": 9, "checksum": "adler32:1"} for key in (*file_indices, "A_file_index.txt")
        ]
    if form == "expanded indices":
        record["_file_indices"] = [{"key": key, "files": index_entries} for key, index_entries in file_indices.items()]
    if form == "index files":
        server.files |= {f"/record/93953/files/{key}": index_entries for key, index_entries in file_indices.items()}
    server.files["/api/records/93953"] = {"metadata": record}
    server.faults["/api/records/93953"] = [{"status": 429}, {"drop_after": 100}]
    rows = [line.split("\t") for line in (data / "calo/opendata_files.tsv").read_text().splitlines()]
    expected = [
        (uri, int(size), f"adler32:{checksum}") for record_id, _, uri, size, checksum in rows if record_id == "93953"
    ]
    file_entries = list_opendata_files(CLIENT, server.url, 93953)
    assert [
        ("root://eospublic.cern.ch/" + entry["path"], entry["size"], entry["checksum"]) for entry in file_entries
    ] == expected


def test_list_opendata_files_defaults_to_adler32(server):
    server.files["/api/records/1"] = {"metadata": {"files": [{"uri": "/a.root", "size": 1, "checksum": "5A5B07"}]}}
    assert list_opendata_files(CLIENT, server.url, 1)[0]["checksum"] == "adler32:005a5b07"


@pytest.mark.parametrize(
    ("response", "cause"), [(b"<html>", "not JSON"), ({"status": 1}, "not a record"), ([], "not a record")]
)
def test_list_opendata_files_rejects_invalid_response(server, response, cause):
    server.files["/api/records/1"] = response
    with pytest.raises(TymbalError, match=f"records/1: the response is {cause}"):
        list_opendata_files(CLIENT, server.url, 1)


def pack_files(packaging, members):
    if packaging == "direct":
        return {name.rpartition("/")[2]: body for name, body in members.items()}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") if packaging == "zip" else tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, body in members.items():
            if packaging == "zip":
                archive.writestr(name, body)
            else:
                entry = tarfile.TarInfo(name)
                entry.size = len(body)
                archive.addfile(entry, io.BytesIO(body))
    return {f"my data.{packaging}": buffer.getvalue()}


def download_from_zenodo(server, directory, files):
    file_entries = [{"key": key, "size": len(body), "checksum": format_md5(body)} for key, body in files.items()]
    server.files["/api/records/7"] = {"files": file_entries}
    server.files |= {f"/records/7/files/{key.replace(' ', '%20')}": body for key, body in files.items()}
    destinations = {"6D/good/a.csv": directory / "a.csv", "6D/bad/b.csv": directory / "b.csv"}
    fetch_from_zenodo(CLIENT, server.url, 7, destinations, directory)
    return [path.read_bytes() for path in destinations.values()]


@pytest.mark.parametrize("packaging", ["direct", "zip", "tar.gz"])
def test_fetch_from_zenodo_finds_direct_and_archived_files(server, tmp_path, packaging):
    members = {"data/1D/good/a.csv": b"other", "data/6D/good/a.csv": b"a", "b.csv": b"b", "c.csv": b"c"}
    assert download_from_zenodo(server, tmp_path, pack_files(packaging, members)) == [b"a", b"b"]
    assert not list(tmp_path.rglob("c.csv"))


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a.csv": b"a", "notes.txt": b"n"}, "has no 6D/bad/b.csv.*contains a.csv, notes.txt"),
        (pack_files("zip", {"x/a.csv": b"1", "y/a.csv": b"2"}), "any of .* could be 6D/good/a.csv"),
        ({"data.zip": b"no archive"}, "data.zip: cannot be read as an archive"),
    ],
)
def test_fetch_from_zenodo_reports_unexpected_record(server, tmp_path, files, cause):
    with pytest.raises(InputError, match=cause):
        download_from_zenodo(server, tmp_path, files)

"""Mocks of the real-data profiles' dependencies: the three servers' files, and the CMSSW container."""

import hashlib
import io
import json
import re
import shutil
import subprocess
import zipfile
import zlib
from pathlib import Path

import h5py
import yaml

MANIFEST = yaml.safe_load((Path(__file__).parents[2] / "resources/downloads.yaml").read_text())

# The mock raw files are already ntuples, so cmsRun copies them, and prints its environment variables.
CMSSW = r"""
scramv1() {
    if [[ $1 == project ]]; then mkdir -p "$3/src"; else echo "export CMSSW_BASE=${PWD%/src}"; fi
}
python() { [[ -f $1 && ! $PYTHONPATH && $CMSSW_BASE == */CMSSW_10_6_30 ]]; }
cmsRun() {
    if [[ $CHECK_CONDITIONS ]]; then python "$1" && [[ ! -e $here/conditions-unreachable ]]; return; fi
    python "$1" && cp raw.root ntuple.root || return
    local raw_files=("$here"/downloads/opendata/*/*/*.raw.root)
    echo "$GLOBAL_TAG $EVENTS, ${#raw_files[@]} on disk, in ${APPTAINER_NAME:-no container}"
}
"""
APPTAINER = """#!/bin/bash
[[ $1 == --version ]] && echo "apptainer version 1.4.5" && exit
while [[ ! -d $1/cvmfs ]]; do shift || exit; done
APPTAINER_NAME=${1##*/} VO_CMS_SW_DIR=$1/cvmfs/cms.cern.ch exec "${@:2}"
"""


def build_cmssw_image(directory):
    """Build a container image as a directory, with this machine's shell and a mock of CMSSW."""
    for name in ("bin", "dev", "etc", "proc", "sys", "tmp", "var/tmp", "cvmfs/cms.cern.ch"):
        (directory / name).mkdir(parents=True)
    (directory / "cvmfs/cms.cern.ch/cmsset_default.sh").write_text(CMSSW)
    programs = [shutil.which(name) for name in ("bash", "cp", "dirname", "ln", "mkdir", "mktemp", "mv", "rm", "tee")]
    for program in programs:
        shutil.copy(program, directory / "bin")
    for library in set(re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", *programs], text=True))):
        (directory / library[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(library, directory / library[1:])
    return directory


def serve_derived(server, images):
    """Serve `images[dataset][split]` in the authors' layout, and return manifest overrides."""
    overrides = {}
    for name, splits in images.items():
        source, blobs = MANIFEST["derived"][name], {}
        for split, counts in splits.items():
            with h5py.File(buffer := io.BytesIO(), "w") as file:
                file.update(et=counts.astype("int16"), taubit=counts > 9, egbit=counts > 5)
            body = buffer.getvalue()
            server.files[f"/{source['repository']}/{source['commit']}/{source['files'][split]}"] = body
            blobs[split] = hashlib.sha1(b"blob %d\0" % len(body) + body).hexdigest()
        overrides[name] = {"blobs": blobs}
    return {"derived": overrides}


def serve_drift(server, tables):
    """Serve a Zenodo record with one archive, which holds `tables` under the manifest's names."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, table in zip(MANIFEST["drift"]["files"], tables, strict=True):
            archive.writestr(f"data/{name}", table)
    server.files["/records/7128223/files/data.zip"] = body = buffer.getvalue()
    file_entry = {"key": "data.zip", "size": len(body), "checksum": f"md5:{hashlib.md5(body).hexdigest()}"}
    server.files["/api/records/7128223"] = {"files": [file_entry]}


def serve_records(server, raw_files):
    """Serve the file contents in `raw_files[dataset]`, simulation by file indices. Return manifest overrides."""
    overrides = {}
    for name, bodies in raw_files.items():
        record, files = MANIFEST["opendata"][name], []
        for index, body in enumerate(bodies):
            server.files[path := f"/eos/opendata/{name}/{index}.root"] = body
            checksum = f"adler32: {zlib.adler32(body):x}"
            files.append({"uri": f"root://eospublic.cern.ch/{path}", "size": len(body), "checksum": checksum})
        metadata = {"_file_indices": [{"files": files}]} if record["simulation"] else {"files": files}
        server.files[f"/api/records/{record['record']}"] = {"metadata": metadata}
        overrides[name] = {"files": len(bodies), "bytes": sum(map(len, bodies))}
    return {"opendata": overrides}


def write_config(directory, server, manifest, downloads=(), **config):
    """Write `mine.json`, a config in which every server is `server`."""
    (directory / "manifest.json").write_text(json.dumps(manifest))
    servers = dict.fromkeys(("github", "zenodo", "portal"), server.url)
    config["downloads"] = {**servers, "manifest": "manifest.json", "pause_s": 0, **dict(downloads)}
    (directory / "mine.json").write_text(json.dumps(config))

"""The jobs that fill `downloads/`: `python -m tymbal.study.datasets.fetch MANIFEST SETTINGS STEP ARGUMENT...`.

They are not workflow scripts, since Snakemake reruns a script that is newer than its output: reinstalling tymbal
would fetch everything again. Standard output is for the user, and standard error for the log.
"""

import json
import sys

from tymbal.core.atomic import write_file_atomically
from tymbal.core.errors import InputError, TymbalError, require
from tymbal.core.progress import configure_logging, log
from tymbal.core.settings import parse_settings
from tymbal.study.config.downloads import Downloads
from tymbal.study.datasets.download import DownloadClient, NotFoundError, RemoteFile
from tymbal.study.datasets.manifest import DOWNLOAD_DIRECTORY, describe_pending_downloads, load_manifest
from tymbal.study.datasets.opendata import list_opendata_files
from tymbal.study.datasets.zenodo import fetch_from_zenodo


class DownloadSteps:
    """One method `fetch_STEP` for each step. Its arguments are strings from the command line."""

    def __init__(self, manifest_path: str, settings: Downloads) -> None:
        self.manifest = load_manifest(manifest_path, settings)
        self.settings = settings
        self.client = DownloadClient(settings.retries, settings.pause_s)

    def _format_staging_remedy(self, record_id: str) -> str:
        return f"Ask for staging at {self.settings.portal}/record/{record_id}, and run again when the files are online."

    def fetch_derived(self, path: str) -> None:
        """Fetch the file of derived images whose local path is `path`."""
        for images in self.manifest.derived.values():
            for split, file in images.files.items():
                if images.paths[split] == path:
                    url = f"{self.settings.github}/{images.repository}/{images.commit}/{file}"
                    self.client.fetch_file(RemoteFile(url, f"git-blob:{images.blobs[split]}"), path)

    def fetch_drift(self) -> None:
        """Fetch all tables of drift-tube events."""
        events = self.manifest.drift
        fetch_from_zenodo(self.client, self.settings.zenodo, events.record, events.paths, DOWNLOAD_DIRECTORY / "drift")

    def fetch_listing(self, record_id: str, file_count: str) -> None:
        """Fetch the file list of the record `record_id`, and print the size of its first `file_count` files."""
        record = self.manifest.get_record(record_id)
        try:
            files = list_opendata_files(self.client, self.settings.portal, record.record)
        except NotFoundError as error:
            if not record.pull_request:
                raise
            raise TymbalError(
                f"record {record_id}: {self.settings.portal} does not serve it. "
                f"It exists only in an unmerged pull request of the portal, {record.pull_request}. "
                "Use --profile profiles/paper, which takes the authors' derived images."
            ) from error
        require(
            len(files) == record.files,
            f"record {record_id}: the portal lists {len(files)} ROOT files, not {record.files}. "
            "If the record has changed, set its new `files` and `bytes` in downloads.manifest.",
        )
        with write_file_atomically(record.listing_path) as temporary_path:
            temporary_path.write_text(json.dumps(files, indent=1))
        if notice := describe_pending_downloads({record: int(file_count)}):
            print(f"{notice} of record {record_id}.")
        if tape_count := sum(file["availability"] != "online" for file in files[: int(file_count)]):
            print(f"The portal has {tape_count} of them on tape. {self._format_staging_remedy(record_id)}")

    def fetch_raw(self, record_id: str, index: str, path: str) -> None:
        """Fetch the raw file at `index` in the listing of the record `record_id`, to `path`."""
        # With --keep-going, a CMSSW that fails on every file would have them all fetched and kept.
        unconverted_files = list(DOWNLOAD_DIRECTORY.glob("opendata/*/*/*.raw.root"))
        if len(unconverted_files) >= 2 * self.settings.at_once:
            raise TymbalError(
                f"{unconverted_files[0].parent}: {len(unconverted_files)} raw files are not converted, "
                "so downloads are stopped. See the logs *.towers.log, or delete the files that no sample needs."
            )
        file = self.manifest.get_record(record_id).read_listing()[int(index)]
        try:
            self.client.fetch_file(
                RemoteFile(self.settings.portal + file["path"], file["checksum"], file["size"]), path
            )
        except TymbalError as error:
            if file["availability"] == "online":
                raise
            remedy = self._format_staging_remedy(record_id)
            raise TymbalError(f"{error} The file was on tape when it was listed. {remedy}") from error

    def fetch_images(self, record_id: str, ntuple: str, path: str) -> None:
        """Extract the images of the L1Ntuple `ntuple` to `path`. One without towers stops further downloads."""
        from tymbal.calo.samples import read_validated_blocks
        from tymbal.calo.writers import write_images

        blocks = read_validated_blocks([ntuple], accepted_only=False)
        log.info("%d events", write_images(blocks, path, self.manifest.get_record(record_id).origin))


def main(manifest_path: str, settings_json: str, step: str, *arguments: str) -> int:
    """Run `step` with `arguments`, and return the exit status."""
    configure_logging()
    settings = parse_settings(Downloads, json.loads(settings_json))
    try:
        getattr(DownloadSteps(manifest_path, settings), f"fetch_{step}")(*arguments)
    except (TymbalError, OSError) as error:
        log.error("error: %s", error)
        print(f"error: {error}")
        return 2 if isinstance(error, InputError) else 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

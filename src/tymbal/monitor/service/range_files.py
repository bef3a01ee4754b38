"""The files of good and bad ranges, one or more for each run."""

import re
import tempfile
from pathlib import Path

import polars as pl

from tymbal.core.errors import InputError
from tymbal.io.outputs import check_table_output
from tymbal.io.tables import write_table
from tymbal.monitor.service import ranges
from tymbal.monitor.service.errors import UnexpectedFileError

RUN_NAME_PATTERN = re.compile(r"\w[\w.-]{0,63}", re.ASCII)
# A file that the previous release wrote ends with the column `judged_until`.
_RELEASED_COLUMNS = ["run", *list(ranges.SCHEMA)[: list(ranges.SCHEMA).index("judged_until") + 1]]
_RELEASED_HEADER = ",".join(_RELEASED_COLUMNS).encode()


def _is_range_file(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(len(_RELEASED_HEADER)) == _RELEASED_HEADER
    except OSError:
        return False


class RangeFiles:
    """Writes ranges to `directory`. If that is None, completed files are kept in a temporary one until `close`."""

    def __init__(self, directory: Path | None) -> None:
        self._directory = directory
        self._temporary_directory: tempfile.TemporaryDirectory[str] | None = None
        paths = filter(_is_range_file, directory.glob("*.csv")) if directory else ()
        names = (path.stem for path in sorted(paths, key=lambda path: path.stat().st_mtime))
        self.run_names = dict.fromkeys(filter(RUN_NAME_PATTERN.fullmatch, names))
        """The runs that have a file, oldest first, as an ordered set."""

    def close(self) -> None:
        """Delete the temporary directory, if there is one."""
        if self._temporary_directory:
            self._temporary_directory.cleanup()

    def check_output(self, run: ranges.Run) -> None:
        """Raise `InputError` if the current file of `run` exists and is not a range table."""
        if self._directory:
            check_table_output(self._directory / run.file_name, _RELEASED_COLUMNS, allow_more_columns=True)

    def list_paths(self, run_name: str) -> list[Path]:
        """List the existing files of the run `run_name`, in the order of their parts."""
        if not self._directory:
            return []
        paths = [self._directory / f"{run_name}.csv", *self._directory.glob(f"{run_name}+[0-9]*.csv")]
        return sorted(filter(Path.exists, paths), key=lambda path: (len(path.name), path.name))

    def delete_run(self, run_name: str) -> None:
        """Delete the files of the run `run_name`."""
        for path in self.list_paths(run_name):
            path.unlink()
        self.run_names.pop(run_name, None)

    def write_run(self, run: ranges.Run) -> None:
        """Write the ranges of `run`, and start its next file at `ranges.MAX_ROW_COUNT` completed rows."""
        if len(completed_rows := run.list_completed_rows()) >= ranges.MAX_ROW_COUNT:
            self._write_rows(run, completed_rows)
            run.start_next_file()
        if self._directory or not run.active:
            self._write_rows(run, run.rows)

    def _write_rows(self, run: ranges.Run, rows: list[ranges.Row]) -> None:
        if not self._directory:
            self._temporary_directory = tempfile.TemporaryDirectory(prefix="tymbal-runs-")
            self._directory = Path(self._temporary_directory.name)
        table = ranges.build_range_table(run.name, rows, run.clock_offset_s)
        try:
            write_table(table, self._directory / run.file_name, leading_columns=_RELEASED_COLUMNS)
        except InputError as error:
            raise UnexpectedFileError(str(error)) from error
        self.run_names[run.name] = None

    def read_tables(self, run_name: str, skipped_file_name: str) -> list[pl.DataFrame]:
        """Read each file of the run `run_name` except `skipped_file_name`, with all columns as text."""
        paths = (path for path in self.list_paths(run_name) if path.name != skipped_file_name)
        return [pl.read_csv(path, infer_schema=False, glob=False) for path in filter(_is_range_file, paths)]

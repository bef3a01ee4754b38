"""The state directory: one monitor's checkpoint, journal, log and calibration copies."""

import fcntl
import json
import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tymbal.core import stored
from tymbal.core.arrays import Array
from tymbal.core.atomic import remove_temporary_files
from tymbal.core.errors import InputError, require
from tymbal.monitor.service.append_only_log import AppendOnlyLog
from tymbal.monitor.service.relay import OFFSET_BYTES

KIND = "monitor state"
VERSION = 3
# An 8-byte offset below this ends in three zero bytes, which no text file does.
_MAX_LEFTOVER_OFFSET = 2**40 - 1

type ComponentState = tuple[dict[str, Any], dict[str, Array]]
"""The state of one component, as JSON values and arrays."""


def _compute_checksum(meta: Mapping[str, Any], arrays: Mapping[str, Array]) -> int:
    """Compute the CRC-32 of `meta` and `arrays`. Compiled kernels read the arrays without bounds checks."""
    checksum = zlib.crc32(json.dumps(meta).encode())
    for name, array in arrays.items():
        # The padding between the fields of a structured array is not stored.
        for column in [array[field] for field in array.dtype.names or ()] or [array]:
            checksum = zlib.crc32(f"{name}{column.dtype}{column.shape}".encode() + column.tobytes(), checksum)
    return checksum


def _require_counter_file(path: Path, max_value: int, allows_data: bool) -> None:
    """Raise `InputError` unless `path` is absent, empty, or starts with an 8-byte counter of at most `max_value`."""
    message = f"{path}: was not written for this state, and would be lost. Move it, or name a new --state directory."
    require(path.is_file() or not path.exists(), message)
    if path.exists() and (size := path.stat().st_size):
        with path.open("rb") as file:
            counter = int.from_bytes(file.read(OFFSET_BYTES), "little")
        require(counter <= max_value and (size == OFFSET_BYTES or (allows_data and size > OFFSET_BYTES)), message)


class StateDirectory:
    """Opens the directory `path`, and holds its lock until `close` or the end of the process."""

    def __init__(self, path: Path) -> None:
        path.mkdir(parents=True, exist_ok=True)
        self.path = path
        self.spool_path = path / "spool"
        self.printed_offset_path = path / "printed"
        self._checkpoint_path = path / "checkpoint.tymbal"
        self._descriptor = os.open(path, os.O_RDONLY)
        try:
            self._acquire_lock()
            self.saved_states = self._load_checkpoint()
            """The component states in the previous process's checkpoint. Empty in a new directory."""
            self.journal = self._open_log("journal")
            self.log = self._open_log("log")
            self._require_own_files()
            remove_temporary_files(path, self._checkpoint_path.name, "calibration-*", "runs/*")
        except BaseException:
            self.close()
            raise

    def _acquire_lock(self) -> None:
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"{self.path}: another monitor is using this state. Stop that one, or name another --state directory."
            ) from None

    def _load_checkpoint(self) -> dict[str, ComponentState]:
        if not self._checkpoint_path.exists():
            return {}
        checkpoint = stored.load(self._checkpoint_path, KIND, VERSION)
        require(
            checkpoint.meta.pop("seal", None) == _compute_checksum(checkpoint.meta, checkpoint.arrays),
            f"{self._checkpoint_path}: fails its checksum. Restore it, or name a new --state directory.",
        )
        states: dict[str, ComponentState] = {component: (meta, {}) for component, meta in checkpoint.meta.items()}
        for key, array in checkpoint.arrays.items():
            component, _, name = key.partition("/")
            states[component][1][name] = array
        return states

    def _open_log(self, name: str) -> AppendOnlyLog:
        meta, arrays = self.saved_states.get(name, ({"moved": 0, "size": 0}, {"tail": np.empty(0, np.uint8)}))
        return AppendOnlyLog(self.path / f"{name}.jsonl", meta["moved"], meta["size"], arrays["tail"].tobytes())

    def _require_own_files(self) -> None:
        """Raise `InputError` unless the offset and spool files, which are overwritten, match the checkpoint."""
        journal_size = self.journal.total_size + len(self.journal.pending)
        max_offset = journal_size if self.saved_states else _MAX_LEFTOVER_OFFSET
        _require_counter_file(self.printed_offset_path, max_offset, allows_data=False)
        source_state, _ = self.saved_states.get("source", ({}, {}))
        _require_counter_file(self.spool_path, source_state.get("spool", 0), allows_data=True)
        if not self.saved_states:
            # A stale offset would make the relay skip the first lines of the new journal.
            self.printed_offset_path.unlink(missing_ok=True)

    def save_checkpoint(self, component_states: Mapping[str, ComponentState]) -> None:
        """Atomically commit `component_states` and the pending lines of the journal and the log."""
        states = dict(component_states)
        for name, log in (("journal", self.journal), ("log", self.log)):
            states[name] = {"moved": log.rotated_size, "size": log.size}, {"tail": np.array(log.pending, np.uint8)}
        meta = {component: state[0] for component, state in states.items()}
        arrays = {f"{component}/{name}": array for component in states for name, array in states[component][1].items()}
        stored.save(self._checkpoint_path, KIND, VERSION, {**meta, "seal": _compute_checksum(meta, arrays)}, arrays)
        # After a power failure, the journal and the log must not be ahead of the checkpoint.
        os.fsync(self._descriptor)

    def get_calibration_path(self, identity: str) -> Path:
        """Return the path of the copy of the calibration `identity`. The original may change before a restart."""
        return self.path / f"calibration-{identity[:12]}.tymbal"

    def close(self) -> None:
        """Release the lock."""
        os.close(self._descriptor)

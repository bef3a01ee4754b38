"""The good lumisections, in the compact JSON of CMSSW's `LumiList`: {"RUN": [[FIRST, LAST], ...]}, both included."""

import json
import re
from collections.abc import Mapping, Sequence
from functools import reduce
from operator import and_, or_
from pathlib import Path
from typing import Any

from tymbal.core.atomic import write_file_atomically
from tymbal.core.errors import require
from tymbal.core.progress import log
from tymbal.io.outputs import require_same_kind
from tymbal.monitor.batch import GroupLabel
from tymbal.monitor.calibration import Calibration
from tymbal.monitor.verdict import Verdict

MAX_LUMI = 10**6
"""The maximum valid lumisection number. It bounds the size of the lumisection bit masks."""


def _is_certification(path: Path) -> bool:
    ranges_by_run = json.loads(path.read_bytes())
    return all(run.isdecimal() and all(len(pair) == 2 for pair in ranges) for run, ranges in ranges_by_run.items())


class Certification:
    """Certifies each lumisection that has a good verdict for every histogram name, and no bad verdict."""

    def __init__(self, path: Path | None, calibration: Calibration, state: Mapping[str, Any]) -> None:
        """Restore `state`, a result of `get_state` or empty. `path` is the output file, or None for no output."""
        if path:
            require(
                calibration.header.schema.histograms,
                f"{path}: certification needs histograms with run and lumisection numbers. Calibrate with "
                "--histograms, or use --runs for the good ranges of events.",
            )
            require_same_kind(path, "a list of good lumisections", _is_certification)
        self._path = path
        self._masks = {run: {name: int(mask, 16) for name, mask in masks.items()} for run, masks in state.items()}
        """By run and histogram name, the lumisections with a good verdict. The empty name has the bad ones."""
        self._unkeyed_count = 0
        self._written_text = ""

    def get_state(self) -> dict[str, Any]:
        """Return the lumisection bit masks as hexadecimal strings, by run and histogram name."""
        return {run: {name: f"{mask:x}" for name, mask in masks.items()} for run, masks in self._masks.items()}

    def add_verdict(self, verdict: Verdict) -> None:
        """Set the bit of the lumisection of `verdict`. Verdicts without histogram details are ignored."""
        if not verdict.details:
            return
        run, lumi = verdict.details["run_number"], verdict.details["lumi"]
        if None in (run, lumi) or lumi > MAX_LUMI:
            self._unkeyed_count += 1
            return
        masks = self._masks.setdefault(str(run), {})
        name = "" if verdict.alarm else str(verdict.chamber)
        masks[name] = masks.get(name, 0) | 1 << lumi

    def list_good_ranges(self, names: Sequence[GroupLabel]) -> dict[str, list[list[int]]]:
        """List, by run, the ranges of lumisections in which all histograms `names` are good."""
        ranges_by_run = {}
        for run in sorted(self._masks, key=int):
            masks = self._masks[run]
            good_mask = reduce(and_, (masks.get(str(name), 0) for name in names), ~masks.get("", 0))
            matches = re.finditer("1+", f"{good_mask:b}"[::-1])
            # In CMSSW, a range that ends at 0 extends to the end of the run.
            if ranges := [[match.start(), match.end() - 1] for match in matches if match.end() > 1]:
                ranges_by_run[run] = ranges
        return ranges_by_run

    def write_json(self, names: Sequence[GroupLabel]) -> None:
        """Write `list_good_ranges(names)` atomically, one line per run, if any lumisection has a verdict."""
        if not (self._path and self._masks):
            return
        text = json.dumps(self.list_good_ranges(names)).replace("]], ", "]],\n ")
        if text != self._written_text:
            with write_file_atomically(self._path) as temporary_path:
                temporary_path.write_text(f"{text}\n", encoding="utf-8")
            self._written_text = text

    def report_omissions(self, names: Sequence[GroupLabel]) -> None:
        """Warn of missing run or lumisection numbers and missing `names`. Raise `InputError` if none has numbers."""
        if not self._path:
            return
        if self._unkeyed_count:
            cause = f"{self._unkeyed_count:,} histograms have no run and lumisection number"
            require(
                self._masks, f"{self._path}: is not written, since {cause}. Add the columns or arrays run and lumi."
            )
            log.warning("%s: %s, and are not in it.", self._path, cause)
        for name in map(str, names):
            missing_count = sum(
                (reduce(or_, masks.values()) & ~masks.get(name, 0) & ~masks.get("", 0)).bit_count()
                for masks in self._masks.values()
            )
            if missing_count:
                log.warning("%s: leaves out %d lumisections that lack '%s'.", self._path, missing_count, name)

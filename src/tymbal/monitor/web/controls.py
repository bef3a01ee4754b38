"""The request body of each control. Calling a request executes it on the monitor."""

from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, StrictInt

from tymbal.core.errors import require
from tymbal.monitor.service.loop import Monitor

SingleLineText = Annotated[str, Field(max_length=1000, pattern=r"^[^\x00-\x1f\x7f-\x9f]*$")]


class ControlRequest(BaseModel):
    """The base of all request bodies. Unknown keys are rejected."""

    model_config = ConfigDict(extra="forbid")

    def __call__(self, monitor: Monitor) -> None:
        raise NotImplementedError


class AcknowledgeRequest(ControlRequest):
    """Acknowledges an alarm. `batch`, if given, must be the batch that raised it."""

    chamber: StrictInt | str | None
    """The group of the alarm, or null for the source."""
    batch: StrictInt | None = None
    comment: SingleLineText = ""

    def __call__(self, monitor: Monitor) -> None:
        monitor.controller.alarms.acknowledge_alarm(
            None if self.chamber is None else str(self.chamber), self.batch, self.comment
        )


class AcknowledgeAllRequest(ControlRequest):
    """Acknowledges every alarm that was raised before the batch `before_batch`, or by default all."""

    before_batch: StrictInt | None = None
    comment: SingleLineText = ""

    def __call__(self, monitor: Monitor) -> None:
        monitor.controller.alarms.acknowledge_all_alarms(self.before_batch, self.comment)


class MaskRequest(ControlRequest):
    """Masks or unmasks `channels`, each as chamber, layer and wire, or else whole `chambers` and `columns`."""

    channels: list[tuple[StrictInt, StrictInt, StrictInt]] | None = None
    chambers: list[StrictInt | str] = []
    columns: list[str] = []
    masked: bool = True

    def __call__(self, monitor: Monitor) -> None:
        require(
            (self.channels is None) == bool(self.chambers or self.columns),
            "Give either channels, or chambers and columns.",
        )
        if self.channels is None:
            monitor.controller.set_table_parts_masked(map(str, self.chambers), self.columns, self.masked)
        else:
            monitor.controller.set_channels_masked(self.channels, self.masked)


class AcceptRequest(ControlRequest):
    """Accepts the recent data within a range of data time, or of batches, as a new running condition."""

    start_s: FiniteFloat | None = None
    end_s: FiniteFloat | None = None
    first_batch: StrictInt | None = None
    last_batch: StrictInt | None = None

    def __call__(self, monitor: Monitor) -> None:
        require(
            (self.start_s, self.first_batch) != (None, None), "Give the start of the range: start_s or first_batch."
        )
        monitor.accept_recent_data(**self.model_dump())


class StartRunRequest(ControlRequest):
    """Starts a run. An empty `name` selects a default name."""

    name: SingleLineText | StrictInt = ""

    def __call__(self, monitor: Monitor) -> None:
        monitor.start_run(str(self.name))


class StopRunRequest(ControlRequest):
    """Stops the current run."""

    def __call__(self, monitor: Monitor) -> None:
        monitor.controller.stop_run()


class LoadCalibrationRequest(ControlRequest):
    """Replaces the calibration."""

    path: SingleLineText = ""
    """The default is the file of the current calibration."""

    def __call__(self, monitor: Monitor) -> None:
        monitor.load_calibration(Path(self.path) if self.path else monitor.calibration_path)


REQUEST_TYPES: dict[str, type[ControlRequest]] = {
    "acknowledge": AcknowledgeRequest,
    "acknowledge-all": AcknowledgeAllRequest,
    "mask": MaskRequest,
    "accept": AcceptRequest,
    "start": StartRunRequest,
    "stop": StopRunRequest,
    "calibration": LoadCalibrationRequest,
}

"""Options of the monitoring service. The command imports this module at start-up, so it must run on Python 3.12."""

from dataclasses import dataclass, field
from pathlib import Path

from tymbal.core.settings import PositiveFloat, ValidatedSettings

DEFAULT_SILENCE_S = 30.0
DEFAULT_DIRECTORY_SILENCE_S = 300.0


@dataclass(frozen=True)
class ServiceOptions(ValidatedSettings):
    """How the service reads its source, and where it writes."""

    follow: bool = False
    """Wait for more data at the end of a file or directory."""
    state: Path | None = None
    """The directory of the checkpoint and the journal."""
    as_json: bool = False
    """Print the journal's JSON lines instead of human-readable lines."""
    runs: Path | None = None
    """The directory of each run's good and bad ranges. The default is `runs` in the state directory."""
    certification: Path | None = None
    """The file of the good lumisections, if the calibration is for histograms."""
    run: str | None = None
    """The name of the first run."""
    masks: tuple[tuple[int, int, int], ...] = ()
    """Channels to mask at start-up, in addition to those in the checkpoint."""
    silence_s: PositiveFloat | None = None
    """Seconds without data that raise an alarm. The default is longer for a directory, whose files arrive in bursts."""
    max_lag_s: PositiveFloat = 5.0
    """The monitor reports a backlog when it has not reached the end of a live source for this many seconds."""
    webhook_url: str | None = field(default=None, repr=False)
    """The URL to which each alarm's start, change and end are posted. It may hold a secret."""

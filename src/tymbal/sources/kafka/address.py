"""The address of a topic: `kafka://HOST:PORT/TOPIC`, with optional parameters."""

import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from tymbal.core.errors import InputError, require

_BROKER = r"(?:[\w.-]+|\[[0-9a-fA-F:.]+\])(?::\d{1,5})?"
_LOCATION = re.compile(rf"({_BROKER}(?:,{_BROKER})*)/([\w.-]+)/?(?:\?(.*))?", re.ASCII)
_PARAMETER = re.compile(r"config=.+|run=\d+|max_delay_s=\d+(\.\d+)?", re.ASCII)
_DEFAULT_MAX_DELAY_S = 2.0


@dataclass(frozen=True)
class TopicAddress:
    """Where a topic is, and how it is read."""

    brokers: str
    topic: str
    properties_path: Path | None
    run: int | None
    """The only run to read, or None for all."""
    max_delay_s: float
    """How long a live message waits for an earlier one from an idle partition."""

    @property
    def name(self) -> str:
        """The URI without its parameters, for messages."""
        return f"kafka://{self.brokers}/{self.topic}"


def parse_address(location: str) -> TopicAddress:
    """Parse `location`, the text after `kafka://`. No error quotes it, since it may hold a password by mistake."""
    if not (match := _LOCATION.fullmatch(location)):
        raise InputError(
            "the Kafka source is not of the form kafka://HOST:PORT/TOPIC. "
            "Put any credentials in a client properties file, and append ?config=FILE."
        )
    assignments = match[3].split("&") if match[3] else []
    require(
        all(map(_PARAMETER.fullmatch, assignments)),
        f"kafka://{match[1]}/{match[2]}: has an invalid parameter. Use config=FILE, run=NUMBER or max_delay_s=SECONDS.",
    )
    parameters = dict(assignment.split("=", 1) for assignment in assignments)
    return TopicAddress(
        brokers=match[1],
        topic=match[2],
        properties_path=Path(unquote(parameters["config"])).expanduser() if "config" in parameters else None,
        run=int(parameters["run"]) if "run" in parameters else None,
        max_delay_s=float(parameters.get("max_delay_s", _DEFAULT_MAX_DELAY_S)),
    )

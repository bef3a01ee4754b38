"""Client properties files. Their values may be secrets, so no message contains them."""

import re
from collections.abc import Mapping
from pathlib import Path

from tymbal.core.errors import InputError, require, require_file

_ASSIGNMENT = re.compile(r"([a-z][a-z0-9_]*(?:\.[a-z0-9_]+)*)\s*[=:]\s*(.*)")
_JAAS_CREDENTIAL = re.compile(r"""\b(username|password)\s*=\s*(["'])(.*?)\2""")
_PUBLIC_KEY_SUFFIXES = (".protocol", ".mechanism", ".mechanisms", ".location", ".ms", "bytes")


def read_properties(path: Path) -> dict[str, str]:
    """Read the `key=value` lines of `path`, and translate the credentials in a Java client's `sasl.jaas.config`."""
    try:
        lines = enumerate(map(str.strip, require_file(path).read_text("utf-8-sig").split("\n")), 1)
    except UnicodeDecodeError:
        raise InputError(f"{path}: is not UTF-8 text. Save it as UTF-8.") from None
    properties = {}
    for line_number, line in lines:
        if not line or line.startswith(("#", "!")):
            continue
        while line.endswith("\\"):
            line = line[:-1] + next(lines, (0, ""))[1]
        if not (match := _ASSIGNMENT.fullmatch(line)):
            raise InputError(f"{path}: line {line_number} is not a property. Write it as key=value.")
        properties[match[1]] = match[2]
    if jaas_config := properties.pop("sasl.jaas.config", ""):
        credentials = {f"sasl.{key}": value for key, _, value in _JAAS_CREDENTIAL.findall(jaas_config)}
        require(
            len(credentials) == 2,
            f"{path}: sasl.jaas.config has no username and password. Use librdkafka's sasl.* properties instead.",
        )
        properties |= credentials
    return properties


def redact_values(text: str, properties: Mapping[str, str]) -> str:
    """Replace each possibly secret value of `properties` in `text`, a message from the client library or a broker."""
    secrets = (value for key, value in properties.items() if value and not key.endswith(_PUBLIC_KEY_SUFFIXES))
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "***")
    return text

"""Options and output that the commands share."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object, and nothing else, on standard output.")]
Seed = Annotated[int, typer.Option(min=0, help="Seed of every random step.")]
Bunches = Annotated[int, typer.Option(min=1, max=3564, help="Colliding bunches; 2,544 give 28,610 kHz.")]
InputMask = Annotated[
    str | None,
    typer.Option(
        metavar="I,J|FILE", help="Inputs to read as 0: indices or column names, or a .npy file in which 1 masks."
    ),
]
Output = Annotated[Path, typer.Option("--output", "-o", help="Where to write. The extension sets the format.")]


def split_names(option_value: str | None) -> list[str] | None:
    """Split the comma-separated `option_value`, such as that of `--columns`. Return None if it is absent or empty."""
    return [name.strip() for name in option_value.split(",")] if option_value else None


def _convert_to_json_types(value: Any) -> Any:
    """Convert `value` to JSON types. JSON has no NaN or infinity, so those become null."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _convert_to_json_types(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_convert_to_json_types(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_result(result: Mapping[str, Any], as_json: bool, text: str) -> None:
    """Print `result` as one JSON object if `as_json` is true, and `text` otherwise."""
    print(json.dumps(_convert_to_json_types(result), default=str) if as_json else text)

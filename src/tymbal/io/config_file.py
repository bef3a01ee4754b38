"""A YAML or JSON file of settings. A construct that YAML would silently misread is an error."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from tymbal.core.errors import InputError, require, require_file
from tymbal.core.settings import parse_settings

_MAX_FILE_BYTES = 2**20
_MAX_VALUE_COUNT = 100_000
_MAX_DEPTH = 20
_NUMBER_REMEDY = "Write a decimal point, and no separator between thousands."


def _walk_nodes(node: yaml.Node, depth: int = 0) -> Iterator[yaml.Node]:
    """Yield `node` and its descendants. An anchored node is yielded again for each alias."""
    if depth > _MAX_DEPTH:
        raise yaml.MarkedYAMLError(problem="the values nest too deeply", problem_mark=node.start_mark)
    yield node
    if isinstance(node, yaml.CollectionNode):
        for item in node.value:
            for child in item if isinstance(item, tuple) else (item,):
                yield from _walk_nodes(child, depth + 1)


def _find_yaml_errors(node: yaml.Node) -> Iterator[tuple[yaml.Node, str]]:
    """Yield each duplicate key, missing value and ambiguous number in `node`, with its message."""
    if isinstance(node, yaml.MappingNode):
        line_by_key: dict[str, int] = {}
        for key, value in node.value:
            if (name := str(key.value)) in line_by_key:
                yield key, f"'{name}' is set on line {line_by_key[name]} too, which this would override. Merge the two."
            line_by_key[name] = key.start_mark.line + 1
            if value.tag.endswith(":null") and not value.value:
                remedy = "Put a space after the colon." if ":" in name else "Set a value or null, or delete the key."
                yield key, f"'{name}' has no value. {_NUMBER_REMEDY if name[:1].isdigit() else remedy}"
    elif node.tag.endswith((":int", ":float")) and re.fullmatch(r"[-+]?0[\d_]+|.*:.*", node.value):
        yield (
            node,
            f"YAML reads {node.value} in base 8 or 60. {_NUMBER_REMEDY} Omit leading zeros, or quote a name.",
        )


def _parse_yaml(text: str) -> Any:
    """Parse the YAML or JSON `text`, and raise `yaml.MarkedYAMLError` for an ambiguous or oversized document."""
    # JSON may be indented with tabs, which YAML forbids.
    with suppress(ValueError):
        json.loads(text)
        text = text.replace("\t", " ")
    root = yaml.compose(text, yaml.SafeLoader)
    for node_index, node in enumerate(_walk_nodes(root) if root else ()):
        if node_index > _MAX_VALUE_COUNT:
            raise yaml.MarkedYAMLError(
                problem=f"there are over {_MAX_VALUE_COUNT:,} values", problem_mark=node.start_mark
            )
        for error_node, cause in _find_yaml_errors(node):
            raise yaml.MarkedYAMLError(problem=cause, problem_mark=error_node.start_mark)
    return yaml.safe_load(text)


def read_config(path: str | Path) -> dict[str, Any]:
    """Read the mapping of settings in the YAML or JSON file `path`, of at most 1 MB."""
    require(
        require_file(path).stat().st_size <= _MAX_FILE_BYTES,
        f"{path}: is over 1 MB, which is too large for a file of settings.",
    )
    try:
        values = _parse_yaml(Path(path).read_text(encoding="utf-8-sig"))
    except (UnicodeDecodeError, yaml.reader.ReaderError):
        raise InputError(f"{path}: is not plain UTF-8 text. Save it as UTF-8.") from None
    except yaml.MarkedYAMLError as error:
        cause = "a tab is used where YAML allows only spaces." if r"'\t'" in str(error.problem) else str(error.problem)
        remedy = "" if cause.endswith(".") else ". Check the indentation, brackets and quotes up to that line."
        line_suffix = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line_suffix}: {cause}{remedy}") from None
    except (ValueError, LookupError, AttributeError, RecursionError) as error:
        raise InputError(f"{path}: cannot be read as YAML ({error}). Put text in quotes.") from None
    require(isinstance(values, dict), f"{path}: holds no settings. Write lines of 'name: value'.")
    return dict(values)


def read_settings[Settings](path: Path, settings_class: type[Settings]) -> Settings:
    """Read a `settings_class` from the YAML or JSON file `path`. Omitted keys keep their defaults."""
    return parse_settings(settings_class, read_config(path), path)

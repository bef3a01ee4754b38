"""The config's JSON schema and its reference page, from the settings' classes: `python -m tymbal.study.manual DIR`."""

import json
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tymbal.core.settings import get_type_adapter, serialize_settings
from tymbal.study.config.settings import Study

_TITLE = """# Settings

Every key of the config, with the value that it has when no file sets it. `NAME` is a name that you choose.
`python -m tymbal.study.manual config` writes this page and the schema from the code.
"""
Schema = Mapping[str, Any]


def build_config_schema() -> dict[str, Any]:
    """Build the JSON schema of a whole config."""
    return get_type_adapter(Study, with_descriptions=True).json_schema()


def _format_rows(key: str, node: Schema, default: Any, classes: Schema) -> Iterator[str]:
    """Yield the table row of `key`, with schema `node` and value `default`, then the rows of its nested settings."""
    entry_schema = node.get("additionalProperties")
    choices = [entry_schema] if isinstance(entry_schema, dict) else node.get("anyOf", [node])
    class_schema: Schema = next(
        (classes[choice["$ref"].rpartition("/")[2]] for choice in choices if "$ref" in choice), {}
    )
    properties = class_schema.get("properties", {})
    text = " ".join(node.get("description", "").split()).replace("|", r"\|")
    yield f"| `{key}` | {'' if properties else f'`{json.dumps(default)}`'} | {text} |"
    for name, child in properties.items():
        value = (default or {}).get(name, child.get("default"))
        yield from _format_rows(f"{key}{'.NAME' * bool(entry_schema)}.{name}", child, value, classes)


def build_config_reference() -> str:
    """Build the Markdown page with a table of all settings."""
    schema, defaults = build_config_schema(), serialize_settings(Study())
    rows = [
        row
        for key, node in schema["properties"].items()
        for row in _format_rows(key, node, defaults[key], schema["$defs"])
    ]
    return "\n".join([_TITLE, "| Key | Default | Meaning |", "| --- | --- | --- |", *rows, ""])


if __name__ == "__main__":
    Path(sys.argv[1], "config.schema.json").write_text(json.dumps(build_config_schema(), indent=1) + "\n")
    Path(sys.argv[1], "settings.md").write_text(build_config_reference())

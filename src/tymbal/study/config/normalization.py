"""Normalisation and merging of config mappings, before validation."""

import glob
import os
import re
from collections.abc import Mapping
from typing import Any


def normalize_config(value: Any) -> Any:
    """Return `value` with string keys, and with `1e5`, `null`, `~/` and glob patterns in lists resolved.

    YAML leaves `1e5` as a string, and so does Snakemake with every key and value of a mapping on the command line.
    """
    if isinstance(value, Mapping):
        return {str(key): normalize_config(entry) for key, entry in value.items()}
    if isinstance(value, list):
        return [match for entry in map(normalize_config, value) for match in _expand_glob(entry) or [entry]]
    if not isinstance(value, str):
        return value
    if re.fullmatch(r"\d+(\.\d*)?[eE][-+]?\d+", value):
        return float(value)
    return None if value == "null" else os.path.expanduser(value)  # noqa: PTH111


def _expand_glob(entry: Any) -> list[str]:
    is_pattern = isinstance(entry, str) and "*" in entry
    return sorted(glob.glob(entry, recursive=True)) if is_pattern else []  # noqa: PTH207


def merge_config(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base` updated with `overrides`. Mappings merge key by key, and any other value is replaced."""
    merged_mappings = {
        key: merge_config(base[key], value)
        for key, value in overrides.items()
        if isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
    }
    return {**base, **overrides, **merged_mappings}

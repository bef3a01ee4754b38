"""Loading of a study's config: the defaults, a preset, the user's overrides, and those of a variant."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from tymbal.core.errors import InputError, require
from tymbal.core.settings import parse_settings, serialize_settings
from tymbal.study.config.normalization import merge_config, normalize_config
from tymbal.study.config.settings import DEFAULT_PRESET, Study

_NAMED_SECTIONS = ("samples", "students", "baselines", "variants")


def _load_preset(config_directory: Path, config: Mapping[str, Any]) -> dict[str, Any]:
    """Load the preset that `config` names, merged onto the preset that it names in turn, down to the default."""
    files = {path.stem: path for path in config_directory.glob("presets/*.yaml")}
    files[DEFAULT_PRESET] = config_directory / "config.yaml"
    preset = config.get("preset", DEFAULT_PRESET)
    require(preset in list(files), f"config: preset is {preset!r}. Use one of: {', '.join(sorted(files))}.")
    overlay = normalize_config(yaml.load(files[preset].read_bytes(), yaml.CSafeLoader))
    base = serialize_settings(Study()) if preset == DEFAULT_PRESET else _load_preset(config_directory, overlay)
    return merge_config(base, overlay)


def _apply_overrides(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Merge `overrides` into `base`, and remove the named entries that they set to null."""
    values = merge_config(base, overrides)
    for section in _NAMED_SECTIONS:
        entries = {} if values[section] is None else values[section]
        require(isinstance(entries, Mapping), f"config: {section} is {entries!r}. Write NAME: {{settings}} for each.")
        values[section] = {name: entry for name, entry in entries.items() if entry is not None}
        for name in set(entries) - set(values[section]) - set(base[section] or ()):
            raise InputError(f"config: {section}.{name} is empty. Write {{}} for the defaults, or delete the line.")
    return values


def _parse_study(values: dict[str, Any], inherited_samples: Mapping[str, Any], source: str = "config") -> Study:
    """Parse `values` into a study with only the samples that have a role.

    An unused sample that differs from `inherited_samples` is an error. Error messages begin with `source`.
    """
    study = parse_settings(Study, values, source)
    for name in study.used_samples:
        require(name in study.samples, f"{source}: there is no sample '{name}'. Add it, or use {list(study.samples)}.")
    for name in set(study.samples) - set(study.used_samples):
        require(
            values["samples"][name] == inherited_samples.get(name),
            f"{source}: the sample '{name}' has no role. Name it in trigger.background, outliers or signals.",
        )
        del study.samples[name]
    return study


def load_studies(config_directory: Path, overrides: Mapping[str, Any]) -> tuple[Study, dict[str, Study]]:
    """Load the baseline study and its variants by name, from the presets in `config_directory` and `overrides`."""
    overrides = normalize_config(overrides)
    preset = _load_preset(config_directory, overrides)
    values = _apply_overrides(preset, overrides)
    study = _parse_study(values, preset["samples"])
    variants = {}
    for name, variant_overrides in study.variants.items():
        directory_overrides = {"results": str(study.results_directory / "variants" / name), "variants": None}
        variant_values = _apply_overrides(values, variant_overrides | directory_overrides)
        variants[name] = _parse_study(variant_values, values["samples"], f"config, variant {name}")
        for key in ("manifest", "cmssw_image"):
            require(
                getattr(variants[name].downloads, key) == getattr(study.downloads, key),
                f"config, variant {name}: downloads.{key} differs, but variants share downloads. Set it in the study.",
            )
    return study, variants


def load_study(config_directory: Path, overrides: Mapping[str, Any]) -> Study:
    """Load the baseline study from the presets in `config_directory` and `overrides`."""
    return load_studies(config_directory, overrides)[0]

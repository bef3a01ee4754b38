"""The information needed to reproduce a study: checksums, config, versions and seeds."""

import hashlib
import os
import platform
from collections.abc import Iterable, Mapping
from importlib import metadata
from pathlib import Path

import polars as pl
import yaml

import tymbal
from tymbal.core.settings import serialize_settings
from tymbal.study.config.loading import load_study
from tymbal.study.config.settings import Study
from tymbal.study.datasets.download import compute_checksum
from tymbal.study.report.results import StudyResults

_PACKAGE_DIRECTORY = Path(tymbal.__file__).parent


def _compute_sha256(path: Path) -> str:
    return compute_checksum(path, "sha256").removeprefix("sha256:")


def _format_input_name(path: Path, root: Path) -> str:
    """Format `path` relative to `root` or to the package's parent, if it is in either."""
    return str(
        next((path.relative_to(base) for base in (root, _PACKAGE_DIRECTORY.parent) if path.is_relative_to(base)), path)
    )


def compute_checksums(paths: Iterable[str | Path], root: Path) -> pl.DataFrame:
    """Tabulate the size and SHA-256 of `paths`. Files under `root` or in the package get relative names."""
    rows = [(_format_input_name(path, root), path.stat().st_size, _compute_sha256(path)) for path in map(Path, paths)]
    return pl.DataFrame(rows, {"file": pl.String, "bytes": pl.Int64, "sha256": pl.String}, orient="row")


def _compute_source_digest() -> str:
    """Hash the library's source files, to distinguish revisions that have the same version number."""
    sources = sorted(
        path for path in _PACKAGE_DIRECTORY.rglob("*.py") if "_study" not in path.relative_to(_PACKAGE_DIRECTORY).parts
    )
    return hashlib.sha256("".join(map(_compute_sha256, sources)).encode()).hexdigest()[:16]


def list_environment_packages(directory: Path) -> dict[str, str]:
    """List the installed packages, and the pins in `directory` of the QKeras and HGQ environments."""
    installed_packages = sorted({f"{package.name}=={package.version}".lower() for package in metadata.distributions()})
    pinned_packages = {
        f"{path.stem}, as pinned": [line for line in path.read_text().splitlines() if line and line[0] != "#"]
        for path in (directory / "qkeras.txt", directory / "hgq.txt")
    }
    return {
        name: "\n".join(lines) for name, lines in ({"main, as installed": installed_packages} | pinned_packages).items()
    }


def format_config(config: Study, preset_directory: Path) -> str:
    """Format `config` as YAML that reproduces it. Entries that only its preset in `preset_directory` has are null."""
    values = serialize_settings(config)
    preset = serialize_settings(load_study(preset_directory, {"preset": config.preset}))
    for section in ("students", "baselines", "variants"):
        values[section] |= dict.fromkeys(name for name in preset[section] if name not in values[section])
    return yaml.safe_dump(values, sort_keys=False, allow_unicode=True, default_flow_style=None)


def describe_run(results: StudyResults) -> Mapping[str, str]:
    """Describe the profile, seed, software versions and machine of `results`, by heading."""
    config = results.config
    costs = pl.concat(
        results.read_table(name).select("tool", "version") for name in ("students", "drift_reconstruction")
    )
    tools = (f"{tool.title()} {version}" for tool, version in costs.drop_nulls().unique(maintain_order=True).rows())
    return {
        "Profile": config.preset,
        "Seeds": f"The study's seed is {config.seed}. Every random step derives its own from that, and a model's "
        "further trainings from their number as well: the column seed of the tables.",
        "Tymbal": f"{metadata.version('tymbal')}, source {_compute_source_digest()}",
        "Synthesis": ", ".join(tools),
        "Python": f"{platform.python_version()}, with Snakemake {metadata.version('snakemake')}",
        "Written on": f"{platform.platform()}, {os.cpu_count()} cores",
    }

"""Reuse of the baseline study's results by its variants.

A variant is the whole workflow again, with its own config and results directory. It reads a file from the baseline
if both would produce it with the same rule, the same params and the same inputs. An input that differs is the
variant's own file, so a changed setting reaches every job downstream of it, and no other job.
"""

import inspect
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any


class _Wildcards(dict[str, str]):
    """Wildcard values that, like Snakemake's, can also be read as attributes."""

    def __getattr__(self, name: str) -> str:
        return self[name]


@dataclass(frozen=True)
class JobSpecification:
    """Everything that determines the outputs of one job."""

    rule_name: str
    inputs: list[str]
    params: list[Any]


def _evaluate_item(item: Any, wildcards: _Wildcards) -> Any:
    """Evaluate an input or param of a rule: a value, or a function of `wildcards`."""
    return item(wildcards) if callable(item) else item


def _expand_paths(item: Any, wildcards: _Wildcards) -> list[str]:
    """Expand an input of a rule (a path pattern, a list of them, or a function that returns either) into paths."""
    item = _evaluate_item(item, wildcards)
    if isinstance(item, str | Path):
        return [str(item).format_map(wildcards)]
    return [path for entry in item for path in _expand_paths(entry, wildcards)]


class ResultResolver:
    """Resolves the result paths of one study, the baseline or a variant.

    `directory` is the study's results directory. `wildcard_patterns` has the regular expression of each wildcard.
    """

    def __init__(self, directory: Path, wildcard_patterns: Mapping[str, str]) -> None:
        self.directory = directory
        self.baseline = self
        self._wildcard_patterns = wildcard_patterns
        self._rules_by_output: dict[str, list[tuple[str, str, Any]]] = {}
        self.find_job = cache(self._find_job)

    def add_rule(self, name: str, rule: Any) -> None:
        """Register Snakemake's `rules.NAME`, of which `input`, `output` and `params` are read."""
        for output in map(Path, rule.output):
            if output.is_relative_to(self.directory):
                pattern = output.relative_to(self.directory)
                self._rules_by_output.setdefault(pattern.parts[0], []).append((str(pattern), name, rule))

    def _match_wildcards(self, pattern: str, path: Path) -> _Wildcards | None:
        parts = re.split(r"\{(\w+)\}", pattern)
        parts[::2] = map(re.escape, parts[::2])
        parts[1::2] = [f"(?P<{name}>{self._wildcard_patterns.get(name, '.+')})" for name in parts[1::2]]
        match = re.fullmatch("".join(parts), str(path))
        return _Wildcards(match.groupdict()) if match else None

    def _find_job(self, path: str) -> JobSpecification | None:
        """Find the job that produces `path`, or return None if no rule of this study does."""
        if self.directory not in Path(path).parents or Path(path).is_absolute() != self.directory.is_absolute():
            return None
        relative_path = Path(path).relative_to(self.directory)
        for pattern, name, rule in self._rules_by_output.get(relative_path.parts[0], ()):
            if (wildcards := self._match_wildcards(pattern, relative_path)) is not None:
                # A function of the job's files only formats its paths. Snakemake does not track such a param either.
                tracked_params = [
                    item for item in rule.params if not callable(item) or len(inspect.signature(item).parameters) == 1
                ]
                params = [_evaluate_item(item, wildcards) for item in tracked_params]
                return JobSpecification(name, _expand_paths(rule.input, wildcards), params)
        return None

    def get_baseline_path(self, path: str) -> str:
        """Return the baseline's counterpart of `path`, which lies in this study's directory."""
        return str(self.baseline.directory / Path(path).relative_to(self.directory))

    def resolve_path(self, path: str) -> str:
        """Return the baseline's counterpart of `path` if an identical job produces it, and `path` otherwise."""
        job = self.find_job(path)
        is_shared = job is not None and job == self.baseline.find_job(self.get_baseline_path(path))
        return self.get_baseline_path(path) if is_shared else path

    def resolve_input(self, item: Any, wildcards: Iterable[tuple[str, str]] | Mapping[str, str]) -> str | list[str]:
        """Resolve a rule's input `item` for the given `wildcards`. A single path stays a single path."""
        namespace = _Wildcards(wildcards)
        item = _evaluate_item(item, namespace)
        paths = [self.resolve_path(path) for path in _expand_paths(item, namespace)]
        return paths[0] if isinstance(item, str | Path) else paths

    def list_changed_results(self, targets: Iterable[Any]) -> list[str]:
        """List those of `targets`, and of the figures and tables that they need, that differ from the baseline's."""
        changed_paths = {path for path in self.resolve_input(list(targets), {}) if self.find_job(path)}
        visited_paths, stack = set(changed_paths), list(changed_paths)
        while stack:
            job = self.find_job(stack.pop())
            inputs = set(job.inputs if job else ()) - visited_paths
            visited_paths |= inputs
            stack += inputs
        reported_directories = (self.directory / "figures", self.directory / "tables")
        return sorted(changed_paths | {path for path in visited_paths if Path(path).parent in reported_directories})


@cache
def list_rule_names(rule_directory: Path) -> list[str]:
    """List the rules that the `.smk` files in `rule_directory` declare. Snakemake's `rules` cannot be iterated."""
    source = "\n".join(path.read_text() for path in sorted(rule_directory.glob("*.smk")))
    return re.findall(r"^ *rule (\w+):", source, re.MULTILINE)

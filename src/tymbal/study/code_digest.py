"""Digests of the code that a job runs. As a param of its rule, a digest reruns the job when that code changes.

Snakemake tracks a rule's script, but neither the tymbal modules nor the installed libraries that it imports.
"""

import hashlib
import re
import sys
from collections.abc import Callable, Iterable
from functools import cache
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

_PACKAGE_ROOT = Path(__file__).parents[2]
# A regular expression finds imports inside functions too, in a small fraction of the time that `ast.parse` takes.
_IMPORT = re.compile(r"^ *(?:import ([\w.]+)|from ([\w.]+) import (\([^)]*\)|.*))", re.MULTILINE)
_DISTRIBUTION_NAMES = {"PIL": "pillow", "yaml": "pyyaml"}


@cache
def _find_module_file(module: str) -> Path | None:
    """Find the source file of the tymbal module or package named `module`."""
    path = _PACKAGE_ROOT.joinpath(*module.split("."))
    return next((file for file in (path.with_suffix(".py"), path / "__init__.py") if file.is_file()), None)


@cache
def _list_imports(source: Path) -> set[str]:
    """List the dotted names that the file `source` imports, each with its parent packages."""
    names = set()
    for module, package, members in _IMPORT.findall(source.read_text()):
        names |= {module or package, *(f"{package}.{member}" for member in re.findall(r"\b[a-z]\w*", members))}
    return {name.rsplit(".", depth)[0] for name in names for depth in range(name.count(".") + 1)}


@cache
def _list_imported_files(source: Path) -> list[Path]:
    """List the tymbal source files that the file `source` imports directly."""
    modules = (name for name in _list_imports(source) if name.partition(".")[0] == "tymbal")
    return list(filter(None, map(_find_module_file, modules)))


@cache
def _hash_source(source: Path) -> str:
    """Hash the file `source`. A package's `__init__.py` also covers its data directories, such as templates."""
    files = [source]
    if source.name == "__init__.py":
        directories = (path for path in source.parent.glob("[a-z]*/") if not (path / "__init__.py").exists())
        files += sorted(
            file for path in directories for file in path.rglob("*") if file.is_file() and file.suffix != ".pyc"
        )
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


@cache
def _read_distribution(name: str) -> tuple[str, list[str]]:
    """Read the version of the installed distribution `name`, and the names of those that it requires."""
    try:
        metadata = distribution(name).metadata
    except PackageNotFoundError:
        return "", []
    requirements = (line for line in metadata.get_all("Requires-Dist", []) if "extra ==" not in line)
    return f"{metadata['Name']}=={metadata['Version']}", [re.split(r"[^\w.-]", line)[0] for line in requirements]


def _compute_closure[Node](roots: Iterable[Node], list_successors: Callable[[Node], Iterable[Node]]) -> set[Node]:
    """Compute the set of nodes that `list_successors` reaches from `roots`, including those."""
    visited_nodes: set[Node] = set()
    frontier = set(roots)
    while frontier:
        visited_nodes |= frontier
        frontier = {successor for node in frontier for successor in list_successors(node)} - visited_nodes
    return visited_nodes


@cache
def compute_code_digest(*entry_points: Path) -> str:
    """Compute a digest of the files `entry_points`, the tymbal modules that they import, and library versions.

    The libraries are those that any of these files imports, and all that those require.
    """
    sources = _compute_closure(entry_points, _list_imported_files)
    packages = {name for source in sources for name in _list_imports(source) if "." not in name}
    libraries = packages - sys.stdlib_module_names - {"tymbal"}
    names = _compute_closure(
        (_DISTRIBUTION_NAMES.get(name, name) for name in libraries), lambda name: _read_distribution(name)[1]
    )
    entries = {*map(_hash_source, sources), *(_read_distribution(name)[0] for name in names)}
    return hashlib.sha256("\n".join(sorted(entries)).encode()).hexdigest()[:16]

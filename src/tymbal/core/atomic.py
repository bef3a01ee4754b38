"""Atomic writes of files and directories, and the check that an output is not an input."""

import errno
import json
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tymbal.core.errors import InputError, require, translate_read_errors

MANIFEST_FILE = ".tymbal-files.json"
"""Lists the files that tymbal wrote in a directory, which are the only ones that it replaces or deletes there."""
_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_INVALID_PATH_ERRNOS = (errno.EACCES, errno.EEXIST, errno.ENOENT, errno.ENOTDIR, errno.EROFS)


def _get_temporary_prefix(name: str) -> str:
    return f".tymbal-{name[:50]}-"


@contextmanager
def _create_temporary_directory(output: Path, directory: Path, name: str) -> Iterator[Path]:
    """Create a temporary directory in `directory` for writing `output`. A full disk is reported with that path."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        temporary_directory = tempfile.TemporaryDirectory(dir=directory, prefix=_get_temporary_prefix(name))
    except OSError as error:
        if error.errno not in _INVALID_PATH_ERRNOS:
            raise
        raise InputError(
            f"{output}: cannot be written in {directory} ({error.strerror}). Choose another path."
        ) from error
    with temporary_directory:
        try:
            yield Path(temporary_directory.name)
        except Exception as error:
            # h5py and Polars raise errors of their own, which contain the system's error message.
            has_filename = isinstance(error, OSError) and error.filename
            for error_number in _DISK_FULL_ERRNOS:
                if not has_filename and os.strerror(error_number) in str(error):
                    raise OSError(error_number, os.strerror(error_number), str(output)) from error
            raise


def _flush_file(path: Path) -> None:
    """Flush `path` to disk. Some file systems report a full disk only then."""
    with path.open("rb") as file:
        os.fsync(file.fileno())


def remove_temporary_files(directory: str | Path, *output_patterns: str) -> None:
    """Remove the temporary files that killed processes left in `directory` for `output_patterns`.

    These are globs, such as `**/*`. Call it only while nothing else writes those outputs.
    """
    for output in map(Path, output_patterns):
        for temporary_directory in list(
            Path(directory).glob(str(output.with_name(f"{_get_temporary_prefix(output.name)}*")))
        ):
            shutil.rmtree(temporary_directory, ignore_errors=True)


@contextmanager
def write_file_atomically(path: str | Path) -> Iterator[Path]:
    """Yield a temporary path with the same file name, which replaces `path` when the block ends without error.

    A symbolic link is written through, and a file that is replaced keeps its permissions.
    """
    path, target = Path(path), Path(os.path.realpath(path))
    if path.exists():
        require(not path.is_dir(), f"{path}: is a directory. Specify a file to write.")
        require(path.is_file(), f"{path}: is a device or pipe. Specify a file to write.")
        require(os.access(path, os.W_OK), f"{path}: is write-protected. Choose another name for the output.")
    with _create_temporary_directory(path, target.parent, target.name) as temporary_directory:
        staging_path = temporary_directory / path.name
        yield staging_path
        _flush_file(staging_path)
        if target.exists():
            shutil.copymode(target, staging_path)
        staging_path.replace(target)


def _is_regular_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def read_owned_files(directory: Path, marker: str) -> set[str] | None:
    """Return the relative paths of the existing files in the manifest of `directory`, or None if it has no manifest.

    A directory that was written with another `marker` is another kind of output, and raises `InputError`.
    """
    path = directory / MANIFEST_FILE
    if not path.exists():
        return None
    with translate_read_errors(path, "a list of files"):
        manifest = json.loads(path.read_text())
        require(manifest["marker"] == marker, f"{directory}: contains another kind of output. Specify a new directory.")
        require(
            not any(Path(name).is_absolute() or ".." in Path(name).parts for name in manifest["files"]),
            f"{path}: lists a file outside its directory. Specify a new directory.",
        )
        return {name for name in manifest["files"] if _is_regular_file(directory / name)}


def _require_no_collision(directory: Path, new_files: Collection[str], owned_files: Collection[str]) -> None:
    """Raise `InputError` if one of `new_files`, or one of its parents, is a foreign file in `directory`."""
    for name in new_files:
        blocked_parents = [parent for parent in Path(name).parents if not (directory / parent).is_dir()]
        for entry in (name, *map(str, blocked_parents)):
            require(
                entry in owned_files or not os.path.lexists(directory / entry),
                f"{directory / entry}: would be replaced, but tymbal did not write it. Move it first.",
            )


def _replace_files(
    directory: Path, staging_directory: Path, old_files: Collection[str], new_files: list[str], marker: str
) -> None:
    """Remove `old_files` from `directory`, and move in `new_files` from `staging_directory`.

    An error rolls back every move.

    `marker` is removed first and added last. The manifest is exchanged in between, while no file of either list is in
    `directory`, so after a kill it still lists every file that is left.
    """
    removed_files = (
        sorted(old_files, key=lambda name: name != marker) + [MANIFEST_FILE] * (directory / MANIFEST_FILE).exists()
    )
    added_files = [MANIFEST_FILE, *sorted(new_files, key=lambda name: name == marker)]
    moves = [
        (directory / name, staging_directory.with_name(f"backup-{index}")) for index, name in enumerate(removed_files)
    ]
    moves += [(staging_directory / name, directory / name) for name in added_files]
    with ExitStack() as rollback:
        for source, destination in moves:
            for parent in reversed(destination.parents):
                if not parent.is_dir():
                    parent.mkdir()
                    rollback.callback(parent.rmdir)
            source.rename(destination)
            rollback.callback(destination.rename, source)
        rollback.pop_all()
    for name in old_files:
        # `rmdir` fails on a directory that still holds a file.
        with suppress(OSError):
            for parent in Path(name).parents[:-1]:
                (directory / parent).rmdir()


@contextmanager
def write_directory_atomically(
    path: str | Path,
    marker: str,
    legacy_files: Collection[str] | None = None,
    retained_files: Collection[str] = (),
    reserved_files: Collection[str] = (),
) -> Iterator[Path]:
    """Yield a staging directory whose files replace the previous output in `path` when the block ends without error.

    Only the files in the manifest of `path` are replaced or deleted. Other files are kept, and one whose path collides
    raises `InputError`. The block writes a file named `marker`, so a directory with its marker is complete. A non-empty
    directory without a marker is refused. All file names are relative to `path`.

    `legacy_files` are tymbal's files if `path` has no manifest, as in the first release. By default they are
    those with the names of the new output. `retained_files` of the previous output stay. `reserved_files` are
    written by a later step: they are removed now, and listed in the new manifest.
    """
    path = Path(os.path.realpath(path))
    directory_exists = path.exists()
    require(path.is_dir() or not directory_exists, f"{path}: is a file. Specify a directory to write.")
    # A kill between the moves leaves no marker, but it leaves the temporary directory.
    require(
        not any(path.glob("*")) or (path / marker).exists() or any(path.glob(f"{_get_temporary_prefix(marker)}*")),
        f"{path}: contains files that tymbal did not write. Specify a new or empty directory.",
    )
    # An existing directory is never renamed: it may be a mount point, or a shell's working directory.
    # The temporary directory of a new one is not named by the marker, or it would mark the parent as tymbal's.
    with (
        _create_temporary_directory(path, path, marker)
        if directory_exists
        else _create_temporary_directory(path, path.parent, path.name) as temporary_directory
    ):
        staging_directory = temporary_directory / "staging"
        staging_directory.mkdir()
        yield staging_directory
        new_files = [
            str(file.relative_to(staging_directory)) for file in staging_directory.rglob("*") if file.is_file()
        ]
        manifest = {"marker": marker, "files": sorted({*new_files, *retained_files, *reserved_files})}
        (staging_directory / MANIFEST_FILE).write_text(json.dumps(manifest, indent=1) + "\n")
        for name in (*new_files, MANIFEST_FILE):
            _flush_file(staging_directory / name)
        if not path.exists():
            staging_directory.rename(path)
            return
        owned_files = read_owned_files(path, marker)
        if owned_files is None:
            candidates = [*new_files, *reserved_files] if legacy_files is None else legacy_files
            owned_files = {name for name in candidates if _is_regular_file(path / name)}
        _require_no_collision(path, [*new_files, *reserved_files], owned_files)
        _replace_files(path, staging_directory, owned_files - set(retained_files), new_files, marker)


def require_distinct_output(output: str | Path, *inputs: str | Path) -> None:
    """Raise `InputError` if `output` is one of `inputs`, under any name."""
    for source in inputs:
        is_same_file = Path(output).exists() and Path(source).exists() and Path(output).samefile(source)
        require(not is_same_file, f"{output}: is also an input. Choose another name for the output.")

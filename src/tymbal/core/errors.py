"""User-facing errors. The command prints them without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class TymbalError(Exception):
    """A step failed for a reason that the message explains in full (exit status 1)."""


class InputError(TymbalError, ValueError):
    """Invalid input or usage (exit status 2). The message has the form `file: cause. Remedy.`"""


def require(condition: object, message: str) -> None:
    """Raise `InputError(message)` unless `condition` is true."""
    if not condition:
        raise InputError(message)


def require_file(path: str | Path) -> Path:
    """Return `path` if it names a non-empty file or a pipe, and raise `InputError` otherwise."""
    path = Path(path)
    require(not path.is_dir(), f"{path}: is a directory. Specify a file in it.")
    require(path.exists(), f"{path}: no such file. Check the path.")
    require(not path.is_file() or path.stat().st_size, f"{path}: the file is empty. Copy or write it again.")
    return path


@contextmanager
def prefix_input_errors(source: object) -> Iterator[None]:
    """Prefix `source`, such as the path of a file, to the message of an `InputError` that the block raises."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from error


@contextmanager
def translate_read_errors(path: str | Path, format_name: str) -> Iterator[None]:
    """Convert any exception of a format library into an `InputError` that names `path` and `format_name`."""
    try:
        yield
    except TymbalError:
        raise
    except MemoryError as error:
        raise InputError(f"{path}: does not fit in memory. Use a subset of it, or a machine with more RAM.") from error
    except PermissionError as error:
        raise InputError(f"{path}: permission denied. Check its permissions.") from error
    except Exception as error:
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")
        raise InputError(
            f"{path}: cannot be read as {format_name} ({cause}). If it is truncated or damaged, copy or write it again."
        ) from error

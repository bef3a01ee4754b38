"""Limits on this process for the duration of a block. Processes that the block starts inherit them."""

import resource
from contextlib import contextmanager

import psutil
import pytest


@contextmanager
def _set_resource_limit(resource_id, limit):
    previous_limits = resource.getrlimit(resource_id)
    resource.setrlimit(resource_id, (limit, previous_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource_id, previous_limits)


def limit_memory(megabytes=1000):
    """Make allocations fail once the process uses `megabytes` more than at the start of the block."""
    return _set_resource_limit(resource.RLIMIT_DATA, psutil.Process().memory_info().data + megabytes * 2**20)


@contextmanager
def simulate_full_disk(file_bytes=4096):
    """Make writes fail beyond `file_bytes` per file. The limit also applies to pytest's output capture files."""
    with pytest.MonkeyPatch.context() as patch, _set_resource_limit(resource.RLIMIT_FSIZE, file_bytes):
        # Python would keep the truncated bytecode of a module that is first imported here, and fail on it afterwards.
        patch.setattr("sys.dont_write_bytecode", True)
        patch.setenv("PYTHONDONTWRITEBYTECODE", "1")
        yield

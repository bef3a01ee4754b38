"""Real-time anomaly detection for particle physics."""

import os
import sys
from contextlib import suppress
from pathlib import Path


def _create_kernel_cache() -> Path:
    """Create a directory in the user's cache or, where that is read-only as on many batch nodes, a temporary one."""
    with suppress(OSError, RuntimeError):
        directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tymbal")
        directory.mkdir(parents=True, exist_ok=True)
        if os.access(directory, os.W_OK):
            return directory
    import tempfile

    directory = Path(tempfile.gettempdir(), f"tymbal-{os.getuid()}")
    with suppress(FileExistsError):
        directory.mkdir(0o700)
    # Kernels are code, so they never come from a directory that another user made.
    return directory if directory.lstat().st_uid == os.getuid() else Path(tempfile.mkdtemp(prefix="tymbal-"))


# Numba would write its compiled kernels into an installed package.
if Path(__file__).with_name("_study").is_dir() and not os.environ.get("NUMBA_CACHE_DIR"):
    os.environ["NUMBA_CACHE_DIR"] = str(_create_kernel_cache())
    if "numba" in sys.modules:
        sys.modules["numba"].config.reload_config()

"""The start-up step of every workflow script, and the summary of the jobs that failed."""

import atexit
import gc
import os
import re
import sys
from pathlib import Path
from types import TracebackType

from tymbal.core.errors import TymbalError
from tymbal.core.progress import configure_logging


def _print_exception(error_type: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
    if isinstance(error, TymbalError):
        print(f"error: {error}", file=sys.stderr)
    else:
        sys.__excepthook__(error_type, error, traceback)


def redirect_output(log_path: str | Path) -> None:
    """Send all output of this process and its children to `log_path`. A `TymbalError` prints no traceback."""
    with Path(log_path).open("w") as file:
        os.dup2(file.fileno(), sys.stdout.fileno())
        os.dup2(file.fileno(), sys.stderr.fileno())
    sys.excepthook = _print_exception
    configure_logging()
    # The garbage collector need not traverse the imported libraries, now or at exit.
    gc.freeze()
    atexit.register(gc.freeze)


def list_failures(snakemake_log: str | Path) -> list[str]:
    """List the log path and last log line of each job that `snakemake_log` reports as failed."""
    log_lists = re.findall(r"^ +log: (.+?) \(check log file", Path(snakemake_log).read_text(), re.MULTILINE)
    # On a cluster, the scheduler's log follows the rule's.
    paths = dict.fromkeys(Path(re.sub(r"(?<=\.log), .*", "", log_list)) for log_list in log_lists)
    texts = {path: path.read_text(errors="replace").strip() for path in paths if path.is_file()}
    return [f"{path} ends with:\n    {text.splitlines()[-1]}" for path, text in texts.items() if text]

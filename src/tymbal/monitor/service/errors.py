"""The error for a file that the service must not overwrite."""

from tymbal.core.errors import InputError


class UnexpectedFileError(InputError, OSError):
    """An output file has content that the monitor did not write.

    At start-up it is bad input. Later it is handled as an I/O error, so a live monitor waits until the file is moved.
    """

import json
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

DATA = Path(__file__).parents[2] / "shared" / "data"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The directory of real data, which is not part of the project."""
    if not DATA.is_dir():
        pytest.skip("the real data in ../shared/data are absent")
    return DATA


@dataclass
class CommandResult:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def tymbal(capfd):
    """Return a function that runs the `tymbal` command in this process, and returns its `CommandResult`."""
    from tymbal.cli.main import main
    from tymbal.core.progress import log

    def run_command(*arguments):
        capfd.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        return CommandResult(exit_info.value.code or 0, *capfd.readouterr())

    yield run_command
    # The command's handler holds this test's captured stream.
    log.handlers, log.propagate = [], True

import numpy as np
import polars as pl
import pytest

from tests.monitor.service.harness import BATCH_SIZE, FAULT_NAME, INSTRUCTION, LiveMonitor, generate_events
from tymbal.drift.simulate.run import simulate_run
from tymbal.monitor.calibrate import calibrate
from tymbal.monitor.settings import CalibrationSettings


@pytest.fixture(scope="session")
def data_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("service")


@pytest.fixture(scope="session")
def calibration(data_directory):
    faults = {FAULT_NAME: [generate_events(1000, 1, shift=3)]}
    settings = CalibrationSettings(batch_size=BATCH_SIZE)
    calibrate(
        [generate_events(6000, 0)], faults=faults, settings=settings, instructions={FAULT_NAME: INSTRUCTION}
    ).save(data_directory / "a.cal")
    return data_directory / "a.cal"


@pytest.fixture(scope="session")
def shifted_calibration(data_directory):
    calibrate([generate_events(4000, 2, shift=3)], settings=CalibrationSettings(batch_size=BATCH_SIZE)).save(
        data_directory / "b.cal"
    )
    return data_directory / "b.cal"


@pytest.fixture(scope="session")
def table(data_directory):
    """Write 100 s of events, with x shifted in chamber 1 from 40 to 60 s, and return the CSV path."""
    segments = [generate_events(4000, 3), generate_events(2000, 4, 40, shift=3), generate_events(4000, 5, 60)]
    pl.concat(segments).write_csv(data_directory / "events.csv")
    return data_directory / "events.csv"


@pytest.fixture(scope="session")
def raw_calibration(data_directory):
    simulate_run(20, 0).words.tofile(data_directory / "good.dat")
    calibrate([data_directory / "good.dat"], settings=CalibrationSettings(batch_size=100)).save(
        data_directory / "raw.cal"
    )
    return data_directory / "raw.cal"


@pytest.fixture(scope="session")
def words():
    return np.asarray(simulate_run(8, 1).words)


@pytest.fixture
def start_monitor(tmp_path, calibration, monkeypatch):
    """Yield a function that stops any previous monitor, and starts one on the same source file and state."""
    monkeypatch.setattr("tymbal.monitor.service.loop._VIEW_INTERVAL_S", 0.05)
    running_monitors = []

    def start_live_monitor(calibration=calibration, has_state=True, **options):
        while running_monitors:
            running_monitors.pop().close()
        (tmp_path / "live").touch()
        running_monitors.append(
            LiveMonitor(calibration, tmp_path / "live", tmp_path / "state" if has_state else None, **options)
        )
        return running_monitors[0]

    yield start_live_monitor
    for monitor in running_monitors:
        monitor.close()

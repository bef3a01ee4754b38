import pytest

from tymbal.drift.simulate.run import simulate_run


@pytest.fixture(scope="session")
def cosmic_run():
    """Three simulated seconds of healthy chambers, with a scintillator."""
    return simulate_run(3, 1, scintillator=True)

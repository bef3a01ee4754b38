import hashlib
import re
from importlib.metadata import version
from pathlib import Path

import pytest

ENVS = Path(__file__).parents[2] / "envs"


@pytest.mark.parametrize("library", ["qkeras", "hgq"])
def test_environment_pins_are_exact_and_match_conda_file(library):
    pins = (ENVS / f"{library}.txt").read_text()
    assert all(re.fullmatch(r"#.*|[\w-]+==[\w.]+( ?; [^#]*)?( +#.*)?", line) for line in pins.splitlines())
    assert hashlib.sha256(pins.encode()).hexdigest()[:16] in (ENVS / f"{library}.yaml").read_text()
    # The main environment reads the logic that these write.
    assert f"alkaid=={version('alkaid').rpartition('.')[0]}." in pins

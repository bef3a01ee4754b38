import os
import subprocess
import textwrap
from pathlib import Path

import h5py
import numpy as np
import pytest

import tymbal

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def run_in_environment(tmp_path_factory):
    """Provide a runner of scripts in a library's environment. Imports take seconds, so a script has several steps."""
    link_directory = tmp_path_factory.mktemp("library")
    (link_directory / "tymbal").symlink_to(Path(tymbal.__file__).parent)

    def run_script(library, working_directory, script):
        """Run `script` in `working_directory` with the interpreter of `library`, and assert exit status 0."""
        environment_directory = ROOT / "build/study/.envs" / library
        if not (environment_directory / "pins.txt").exists():
            pytest.skip(f"the {library} environment is not built: run `make test`")
        command = [environment_directory / "bin/python", "-P", "-c", textwrap.dedent(script)]
        environment_variables = {**os.environ, "PYTHONPATH": str(link_directory)}
        process = subprocess.run(
            command, cwd=working_directory, env=environment_variables, capture_output=True, text=True
        )
        assert process.returncode == 0, process.stderr[-3000:]

    return run_script


@pytest.fixture(scope="session")
def write_samples():
    """Provide a writer of three splits of images with noise and one jet, scored by the log of their mean square."""

    def write_files(working_directory):
        """Write the images and scores of each split to `working_directory`."""
        rng = np.random.default_rng(5)
        for split, event_count in (("train", 6000), ("validation", 150), ("test", 4500)):
            images = rng.poisson(rng.uniform(0.3, 3, (event_count, 1)), (event_count, 252))
            images[np.arange(event_count), rng.integers(252, size=event_count)] += rng.exponential(
                25, event_count
            ).astype(int)
            with h5py.File(working_directory / f"{split}.h5", "w") as file:
                file["CaloRegions"] = images.reshape(-1, 18, 14).astype(np.uint16)
            np.save(working_directory / f"{split}.npy", (32 * np.log(1 + (images**2).mean(axis=1))).astype(np.float32))

    return write_files

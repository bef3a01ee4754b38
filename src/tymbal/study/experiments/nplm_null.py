"""The samples of the null distribution at the monitoring paper's sizes, and its cross-check with Falkon."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from tymbal.core.atomic import write_file_atomically
from tymbal.core.errors import TymbalError
from tymbal.core.seeds import create_generator
from tymbal.nplm.pooled import PooledSamples
from tymbal.nplm.samples import EventSample
from tymbal.nplm.study_settings import NullStudy
from tymbal.nplm.synthetic import COLUMNS, generate_drift_events
from tymbal.nplm.toys import run_pseudo_experiments


def create_null_samples(study: NullStudy, seed: int) -> PooledSamples:
    """Generate from `seed` a reference and a data sample of one distribution, with the sizes and test of `study`."""
    reference, data = (
        EventSample(name, COLUMNS, generate_drift_events(create_generator(seed, "calibration", name), count))
        for name, count in (("reference", study.reference), ("data", study.data))
    )
    return PooledSamples(reference, data, study.test, seed, None)


def cross_check_with_falkon(study: NullStudy, seed: int, toys_path: str | Path, output_path: str | Path) -> None:
    """Refit the first toys of the CSV file `toys_path` with Falkon, and write both solvers' t to `output_path`.

    The events and centres are those of `study` and `seed`. A difference beyond the tolerance is an error.
    """
    samples = create_null_samples(replace(study, test=replace(study.test, solver="falkon")), seed)
    falkon_t = run_pseudo_experiments(samples, min(study.falkon_toys, study.toys)).t.ravel()
    toy_rows = np.loadtxt(toys_path, delimiter=",", skiprows=1, max_rows=len(falkon_t))
    differences = (toy_rows[:, 2] - falkon_t) / np.maximum(np.abs(falkon_t), 1)
    if not (max_difference := np.abs(differences).max()) <= study.test.tolerance:
        raise TymbalError(f"t differs from Falkon's by up to {max_difference:.2%}, which exceeds the tolerance.")
    with write_file_atomically(output_path) as temporary_path:
        table = np.column_stack([toy_rows, falkon_t, differences])
        np.savetxt(temporary_path, table, "%.8g", ",", header="fit,sigma,t,t_falkon,relative_difference", comments="")

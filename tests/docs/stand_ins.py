"""Small fixture files with the names that the manual's examples read."""

import shutil
import zlib
from fnmatch import fnmatchcase

import numpy as np
import polars as pl

from tests.calo.image_files import EMULATED_TREE, write_hdf5, write_ntuple
from tests.circuits import make_random_circuit
from tests.hardware.synthesis.test_reports import SUMMARY
from tymbal.calo.settings import TeacherSettings
from tymbal.calo.teaching import teach_files
from tymbal.drift.simulate.settings import CosmicRunSettings
from tymbal.drift.simulate.writer import write_run

EVENT_COUNT = 200


def _create_generator(path):
    return np.random.default_rng(zlib.crc32(path.name.encode()))


def write_images(path):
    write_hdf5(path, CaloRegions=_create_generator(path).geometric(0.3, (EVENT_COUNT, 18, 14)).astype(np.uint16) - 1)


def write_random_ntuple(path):
    towers = _create_generator(path).integers(1, (60, 29, 73), (EVENT_COUNT, 30, 3))
    event_ids = {name: np.arange(EVENT_COUNT, dtype=np.uint32) for name in ("run", "lumi", "event")}
    write_ntuple(path, {EMULATED_TREE: towers.tolist()}, event_ids)


def write_scores(path):
    np.save(path, _create_generator(path).exponential(20, EVENT_COUNT))


def write_teacher(path):
    write_images(source := path.with_name("training.h5"))
    teach_files([source], None, path, TeacherSettings(epochs=1, images_per_epoch=64), 0)


def write_circuit(path):
    make_random_circuit(0, (18, 14)).save(path)


def make_table_writer(row_count):
    def write_table(path):
        frame = pl.DataFrame(_create_generator(path).normal(size=(row_count, 4)), ["pt", "eta", "n_jets", "iso"])
        frame.write_csv(path) if path.suffix == ".csv" else frame.write_parquet(path)

    return write_table


def make_run_writer(duration_s):
    return lambda path: write_run(path, duration_s, int(_create_generator(path).integers(1000)), CosmicRunSettings())


def write_histograms(path):
    counts = np.random.default_rng(len(path.name)).poisson(200, (20, 40))
    bins = {f"bin_{index}": row for index, row in enumerate(counts)}
    pl.DataFrame({"run": [1] * 40, "lumi": range(1, 41)} | bins).write_csv(path)


# The first matching pattern selects the writer. A file that matches none must be written by an earlier example.
WRITERS_BY_PATTERN = {
    "L1Ntuple*.root run?.root": write_random_ntuple,
    "zerobias.h5 background.h5 held_out.h5 outliers.h5 top.h5 signal.h5 new.h5": write_images,
    "*_scores.npy": write_scores,
    "teacher.tymbal": write_teacher,
    "student.tymbal lgn.tymbal": write_circuit,
    "good.csv good.parquet": make_table_writer(1500),
    "new.csv new.parquet": make_table_writer(300),
    "*_histograms.csv": write_histograms,
    "good.dat": make_run_writer(60),
    "run.dat new.dat": make_run_writer(8),
    "top_csynth.rpt": lambda path: path.write_text(SUMMARY),
}


def provide_input_file(name, directory, cache_directory):
    """Copy the file `name`, if it has a writer, to `directory`. Each file is written once, in `cache_directory`."""
    for patterns, write_file in WRITERS_BY_PATTERN.items():
        if any(fnmatchcase(name, pattern) for pattern in patterns.split()) and not (directory / name).exists():
            if not (cache_directory / name).exists():
                write_file(cache_directory / name)
            shutil.copy(cache_directory / name, directory / name)

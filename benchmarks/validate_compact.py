"""The compact student away from the study's samples: on a public table beside HGQ, and on real images.

python -m benchmarks.validate_compact table [HIDDEN_UNITS:BETA...]
python -m benchmarks.validate_compact real RESULTS_DIRECTORY
"""

import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import h5py
import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from benchmarks.harness import DATA
from tymbal import circuit
from tymbal.calo import teacher
from tymbal.calo.readers import load_images
from tymbal.hardware.emit import export_circuit, export_network
from tymbal.hardware.synthesis.cost import measure_yosys_cost
from tymbal.lgn import Student, distill
from tymbal.qnn.network import LOGIC_FILE
from tymbal.qnn.scoring import score_images
from tymbal.study.config.names import TEACHER, parse_training_name

ROOT = Path(__file__).parents[1]
LUT_LIMITS = 100, 250, 2000
NETWORKS = "0:1e-5", "0:3e-4", "16:1e-5", "16:1e-4"
IMAGES = {
    "ZeroBias, real": "l1ntuple_2018_run320040.root",
    "Single muon, real": "collisions_2018d.npy",
    "ggH, CMS simulation": "gghbb_simulated.npy",
}


def print_row(*cells):
    """Print `cells` as a row of a Markdown table."""
    print("|", " | ".join(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


def print_header(*names):
    """Print the header of a Markdown table with the columns `names`."""
    print_row(*names)
    print_row(*["---"] * len(names))


def validate_on_table(scratch_directory, *networks):
    """Compare compact students with the HGQ `networks`, on the scores of a support vector machine at 12 bits."""
    inputs, labels = load_breast_cancer(return_X_y=True)
    splits = np.split(np.random.default_rng(0).permutation(len(inputs)), [350, 450])
    teacher_scores = (
        make_pipeline(StandardScaler(), SVC()).fit(inputs[splits[0]], labels[splits[0]]).decision_function(inputs)
    )
    train, validation = ((inputs[split], teacher_scores[split]) for split in splits[:2])
    held_out_rows = np.concatenate(splits[1:])

    def compute_errors(scores):
        return [split.mean() for split in np.split(np.abs(scores - teacher_scores[held_out_rows]), [len(splits[1])])]

    def print_design_row(name, scores):
        cost = measure_yosys_cost(scratch_directory / "design", prove=False)
        print_row(name, cost["lut"], cost["latency_cycles"], *compute_errors(scores))

    print_header("Student", "LUTs in Yosys", "Cycles", "Error, validation", "Error, test")
    print_row("a constant", 0, 0, *compute_errors(np.median(train[1])))
    for lut_limit in LUT_LIMITS:
        student = distill(*train, validation=validation, settings=Student(max_luts=lut_limit))
        export_circuit(student, scratch_directory / "design")
        print_design_row(f"compact, at most {lut_limit}", student(inputs[held_out_rows]))

    arrays = {f"x{index}": student.quantise(inputs[split]) for index, split in enumerate(splits)} | {
        "y0": train[1],
        "y1": validation[1],
    }
    np.savez(scratch_directory / "data.npz", bits=student.input_bits, **arrays)
    networks = networks or NETWORKS
    command = [
        ROOT / ".envs/hgq/bin/python",
        "-m",
        "benchmarks.hgq_table",
        scratch_directory / "data.npz",
        scratch_directory,
        *networks,
    ]
    subprocess.run(command, cwd=ROOT, env=os.environ | {"PYTHONPATH": str(ROOT / "src")}, check=True)
    for name in networks:
        vectors = np.load(scratch_directory / name / "vectors.npz")
        export_network(
            scratch_directory / name / LOGIC_FILE,
            vectors["inputs"],
            vectors["outputs"],
            scratch_directory / "design",
            "network",
        )
        print_design_row("HGQ, {} hidden units, beta {}".format(*name.split(":")), vectors["outputs"][:, 0])


def validate_on_real_images(scratch_directory, results_directory):
    """Print the mean absolute error to the teacher of each model in `results_directory`, over its seeds."""
    results_directory = Path(results_directory)
    samples = [load_images(DATA / "calo" / name).images for name in IMAGES.values()]
    images = np.concatenate(samples)
    ends = np.cumsum([len(sample) for sample in samples])
    with h5py.File(scratch_directory / "images.h5", "w") as file:
        file["CaloRegions"] = images
    teacher_scores = teacher.load(results_directory / f"models/{TEACHER}.tymbal")(images)
    scores = {
        path.stem: circuit.load(path)(images)
        for path in results_directory.glob("models/*.tymbal")
        if path.stem != TEACHER
    }
    for path in results_directory.glob(f"networks/*/{LOGIC_FILE}"):
        if not path.parent.name.startswith("hybrid-"):
            scores[path.parent.name] = score_images(path.parent, scratch_directory / "images.h5")
    errors = defaultdict(list)
    for name in sorted(scores):
        errors[parse_training_name(name)[0]].append(
            [values.mean() for values in np.split(np.abs(scores[name] - teacher_scores), ends[:-1])]
        )

    print_header("Model", "Seeds", *(f"{name} ({len(sample)})" for name, sample in zip(IMAGES, samples, strict=True)))
    for model, seed_errors in errors.items():
        cells = [
            f"{values.mean():.2f}" + (f" ± {values.std(ddof=1):.2f}" if len(values) > 1 else "")
            for values in np.transpose(seed_errors)
        ]
        print_row(model, len(seed_errors), *cells)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        {"table": validate_on_table, "real": validate_on_real_images}[sys.argv[1]](Path(directory), *sys.argv[2:])

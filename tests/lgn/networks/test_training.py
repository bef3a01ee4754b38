import logging
import os
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests.lgn.samples import SMALL_LGN, generate_sample, serialize_circuit
from tymbal.lgn import Student, distill
from tymbal.lgn.dataset import prepare_dataset
from tymbal.lgn.network_student import LogicStudent
from tymbal.lgn.networks import training


def test_train_network_restores_best_epoch():
    inputs, scores = generate_sample(1000)
    dataset = prepare_dataset(inputs, scores, validation=(inputs, scores.max() - scores))
    model = LogicStudent(SMALL_LGN, dataset)
    errors = training.train_network(model, dataset, SMALL_LGN, 0, None)
    assert dataset.compute_mae(model.build_circuit()) == min(errors) < errors[-1]


@pytest.fixture
def interrupted_training(tmp_path, monkeypatch):
    """Interrupt a training in its third epoch. Return its checkpoint, and the list of the epochs that run later."""
    checkpoint = tmp_path / "checkpoint"
    epochs = []
    run_epoch = training._run_epoch

    def run_and_record_epoch(*arguments):
        run_epoch(*arguments)
        epochs.append(arguments[-1])
        if is_interrupting and len(epochs) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(training, "_run_epoch", run_and_record_epoch)
    is_interrupting = True
    with pytest.raises(KeyboardInterrupt):
        distill(*generate_sample(600), settings=SMALL_LGN, checkpoint=checkpoint)
    is_interrupting = False
    epochs.clear()
    return checkpoint, epochs


def test_checkpoint_resumes_to_same_circuit(interrupted_training, tmp_path):
    checkpoint, epochs = interrupted_training
    resumed_circuit = distill(*generate_sample(600), settings=SMALL_LGN, checkpoint=checkpoint)
    assert epochs == [2, 3]
    assert not checkpoint.exists()
    assert serialize_circuit(resumed_circuit, tmp_path) == serialize_circuit(
        distill(*generate_sample(600), settings=SMALL_LGN), tmp_path
    )


@pytest.mark.parametrize(("data_seed", "seed", "learning_rate"), [(1, 0, None), (0, 1, None), (0, 0, 0.011)])
def test_checkpoint_of_other_data_seed_or_settings_is_ignored(interrupted_training, data_seed, seed, learning_rate):
    checkpoint, epochs = interrupted_training
    settings = replace(SMALL_LGN, learning_rate=learning_rate or SMALL_LGN.learning_rate)
    distill(*generate_sample(600, data_seed), settings=settings, seed=seed, checkpoint=checkpoint)
    assert epochs == [0, 1, 2, 3]


def test_train_network_is_independent_of_thread_count():
    program = """
from dataclasses import replace
import numba, torch
from tests.lgn.samples import SMALL_LGN, generate_sample
from tymbal.lgn.dataset import prepare_dataset
from tymbal.lgn.network_student import LogicStudent
from tymbal.lgn.networks.training import train_network
dataset = prepare_dataset(*generate_sample(600))
weights = []
for threads in (1, 3):
    numba.set_num_threads(threads)
    model = LogicStudent(SMALL_LGN, dataset)
    train_network(model, dataset, replace(SMALL_LGN, epochs=1), 0, None)
    weights.append(model.network.get_gate_parameters())
assert torch.equal(*weights)
"""
    environment = {"NUMBA_NUM_THREADS": "3", "OMP_WAIT_POLICY": "passive", "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", program], env=os.environ | environment, check=True)


@pytest.mark.parametrize(
    "settings",
    [
        Student("clgn", layers=(32,), levels=4, epochs=4),
        Student("lgn", layers=(64, 32), levels=4, epochs=4, tail_weight=0, hard_share=0.5),
    ],
    ids=["clgn", "lgn"],
)
def test_distill_resumes_from_format_1_checkpoint(settings, tmp_path, caplog):
    """Release 0.1.0 wrote the checkpoints after epoch 2, and the expected scores after an uninterrupted training."""
    with zipfile.ZipFile(Path(__file__).parents[2] / "stored/student-checkpoint-1.zip") as archive:
        archive.extractall(tmp_path)
    inputs, scores = np.load(tmp_path / "inputs.npy"), np.load(tmp_path / "scores.npy")
    with caplog.at_level(logging.INFO, "tymbal"):
        circuit = distill(
            inputs, scores, settings=settings, seed=3, checkpoint=tmp_path / f"{settings.kind}.checkpoint"
        )
    assert "resuming after epoch 2" in caplog.text
    assert "epoch 2 of 4" not in caplog.text
    np.testing.assert_array_equal(circuit(inputs), np.load(tmp_path / f"{settings.kind}_expected.npy"))

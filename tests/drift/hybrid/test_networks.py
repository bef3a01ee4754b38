import shutil

import numpy as np
import pytest
from alkaid.types import CombLogic

from tymbal.core.errors import InputError
from tymbal.drift.hybrid.examples import write_examples
from tymbal.drift.hybrid.networks import (
    NETWORK_SHAPES,
    PACKAGED_WEIGHTS,
    evaluate_network,
    get_network_directory,
    load_network,
)
from tymbal.drift.hybrid.settings import INPUT_BITS, HybridStudy, TrainingSettings, build_dense_settings
from tymbal.drift.settings import Geometry
from tymbal.drift.simulate.settings import ChamberSimulation
from tymbal.qnn.labelled import read_dataset_splits
from tymbal.qnn.settings import DenseNetworkSettings


def compute_logits(name, inputs, networks=None):
    """Evaluate the network `name` of `networks` on the rows of `inputs`."""
    network = load_network(networks, name)
    values = np.zeros((network.input_count + len(network.units), len(inputs)), np.int32)
    values[: network.input_count] = inputs.T
    evaluate_network(network, values)
    return values[-NETWORK_SHAPES[name][1] :].T / network.logit_scale


def read_training_examples(path, name):
    """Read the inputs, labels and mask of the network `name` from `path`, as the trainer does."""
    settings = DenseNetworkSettings(**build_dense_settings(name, getattr(HybridStudy(), name)))
    return vars(read_dataset_splits(path, settings).train).values()


def write_modified_networks(directory, **transforms):
    """Copy the packaged networks into `directory`, with `transforms` applied to the filter's arrays by name."""
    networks = shutil.copytree(PACKAGED_WEIGHTS, directory / "networks")
    path = get_network_directory(networks, "filter") / "network.npz"
    arrays = dict(np.load(path))
    np.savez(path, **arrays | {key: transform(arrays[key]) for key, transform in transforms.items()})
    return networks


@pytest.mark.parametrize("name", NETWORK_SHAPES)
def test_evaluate_network_equals_the_logic_verified_against_keras(name):
    rng, shape = np.random.default_rng(0), (2000, NETWORK_SHAPES[name][0])
    inputs = rng.integers(2 ** INPUT_BITS[name], size=shape) * (rng.random(shape) < rng.random((2000, 1)))
    inputs[0] = 2 ** INPUT_BITS[name] - 1
    logic = CombLogic.load(get_network_directory(None, name) / "alir.json.gz")
    assert np.array_equal(compute_logits(name, inputs), logic.predict(inputs.astype(float), n_threads=1))


@pytest.mark.parametrize("name", NETWORK_SHAPES)
def test_packaged_weights_match_the_default_training_settings(name):
    settings = getattr(HybridStudy(), name)
    arrays = np.load(get_network_directory(None, name) / "network.npz")
    layers = [arrays[f"weights_{layer}"] for layer in range(arrays["layers"])]
    assert tuple(weights.shape[1] for weights in layers[:-1]) == settings.hidden
    assert all(np.abs(weights).max() < 2 ** (settings.weight_bits - 1) for weights in layers)
    assert all((weights == 0).sum() >= round(settings.sparsity * weights.size) for weights in layers)


@pytest.mark.parametrize("stagger", [(0, 1, 0, 1), (1, 0, 1, 0)])
def test_write_examples_produces_labels_that_the_packaged_networks_predict(tmp_path, stagger):
    paths = {name: tmp_path / f"{name}.npz" for name in NETWORK_SHAPES}
    write_examples(paths, 4000, 7, ChamberSimulation(), Geometry(stagger=stagger))
    inputs, labels, mask = read_training_examples(paths["filter"], "filter")
    assert ((compute_logits("filter", inputs) > 0) == labels)[mask > 0].mean() > 0.95
    inputs, labels, mask = read_training_examples(paths["disambiguation"], "disambiguation")
    predicted_equations = np.where(mask > 0, compute_logits("disambiguation", inputs), -np.inf).argmax(axis=1)
    assert labels.sum(axis=1).max() == 1
    assert not labels[mask == 0].any()
    assert labels[np.arange(len(inputs)), predicted_equations].mean() > 0.6


def test_evaluate_network_returns_the_biases_if_all_weights_are_pruned(tmp_path):
    networks = write_modified_networks(tmp_path, weights_0=np.zeros_like, weights_1=np.zeros_like)
    biases = np.load(get_network_directory(networks, "filter") / "network.npz")["bias_1"]
    (logits,) = compute_logits("filter", np.ones((1, 32)), networks)
    assert np.array_equal(logits * load_network(networks, "filter").logit_scale, biases)


@pytest.mark.parametrize(
    ("transforms", "message"),
    [
        ({"weights_0": lambda weights: weights[1:]}, "not a filter network with 32 inputs"),
        ({"weights_0": lambda weights: weights / 8}, "not a filter network"),
        ({"shift_1": lambda shift: shift[None]}, "not a filter network"),
        ({"bias_0": lambda bias: np.full_like(bias, -(2**63), np.int64)}, "can exceed 24 bits"),
        ({"layers": lambda _: 1}, "16 outputs"),
        ({"layers": lambda _: 3}, "cannot be read"),
        ({"weights_1": lambda weights: weights << 20}, "can exceed 24 bits"),
    ],
)
def test_load_network_rejects_invalid_weights_and_reports_the_path(tmp_path, transforms, message):
    with pytest.raises(InputError, match=f"network.npz: .*{message}"):
        load_network(write_modified_networks(tmp_path, **transforms), "filter")


def test_load_network_rejects_a_directory_without_networks(tmp_path):
    with pytest.raises(InputError, match=r"hybrid-filter/network\.npz: no such file"):
        load_network(tmp_path, "filter")


def test_hybrid_study_rejects_changed_network_settings_without_training():
    with pytest.raises(InputError, match="Set train: true"):
        HybridStudy(filter=TrainingSettings((4,), 0.5, 1))

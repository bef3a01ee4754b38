"""An HGQ network for a table, for `validate_compact`. It runs in HGQ's environment, and trains as the baselines do.

python -m benchmarks.hgq_table DATA.npz DIRECTORY HIDDEN_UNITS:BETA...
"""

import sys
from pathlib import Path

import numpy as np

from tymbal.qnn.hgq.training import create_predictor, fit_model  # isort: skip  # It configures Keras.

import keras
from hgq.config import QuantizerConfig
from hgq.constraints import MinMax
from hgq.layers import QDense

from tymbal.qnn.hgq.logic import trace_logic
from tymbal.qnn.hgq.quantisers import configure_activations, configure_parameters
from tymbal.qnn.images import ScoredImages
from tymbal.qnn.network import LOGIC_FILE, require_equal_outputs
from tymbal.qnn.settings import BaselineSettings


def build_model(rows, scores, input_bits, hidden_count, beta):
    """Build `hidden_count` units and a linear output. `rows` are scaled to about 1, and the biases centre them."""
    shift = round(np.log2(rows.std(axis=0).mean())) + 1
    layer_options = {
        "kq_conf": configure_parameters("weight", 6),
        "bq_conf": configure_parameters("bias", 5),
        "beta0": beta,
    }
    input_config = configure_activations(
        input_bits, min(5 - shift, 0), 0, ic=MinMax(0, input_bits), fc=MinMax(-input_bits, 0), affine=(2.0**-shift, 0)
    )
    output_config = QuantizerConfig(
        "kif", "datalane", k0=1, i0=3, f0=7, overflow_mode="SAT", round_mode="TRN", fc=MinMax(0, 8), trainable=False
    )
    layers = [QDense(hidden_count, activation="relu", iq_conf=input_config, **layer_options)] if hidden_count else []
    layers.append(
        QDense(
            1,
            iq_conf=configure_activations(3, 5, 8) if hidden_count else input_config,
            enable_oq=True,
            oq_conf=output_config,
            **layer_options,
        )
    )
    outputs = inputs = keras.Input(rows.shape[1:])
    for layer in layers:
        outputs = layer(outputs)
    first_layer = layers[0]
    first_layer.bias.assign(
        (0.5 if hidden_count else scores.mean()) - rows.mean(axis=0) / 2**shift @ np.asarray(first_layer.kernel)
    )
    return keras.Model(inputs, outputs)


def main(data_path, output_directory, *network_names):
    """Train each of `network_names` on `data_path`, and write its logic and vectors under `output_directory`."""
    arrays = dict(np.load(data_path))
    train, validation = (ScoredImages(arrays[f"x{split}"], arrays[f"y{split}"].astype(np.float32)) for split in (0, 1))
    for name in network_names:
        hidden_count, beta = name.split(":")
        keras.utils.set_random_seed(0)
        model = build_model(train.rows, train.scores, int(arrays["bits"]), int(hidden_count), float(beta))
        settings = BaselineSettings(epochs=60, batch_size=64, tail_weight=0)
        fit_model(model, train, validation, settings, np.random.default_rng(0))
        logic = trace_logic(model, int(arrays["bits"]))
        rows = np.concatenate([validation.rows, arrays["x2"]])
        outputs = create_predictor(model)(rows).astype(np.float64)
        require_equal_outputs("alkaid's logic", logic.predict(rows.astype(np.float64), n_threads=1), outputs)
        network_directory = Path(output_directory, name)
        network_directory.mkdir()
        logic.save(network_directory / LOGIC_FILE)
        np.savez(network_directory / "vectors.npz", inputs=rows.astype(np.int64), outputs=outputs)


if __name__ == "__main__":
    main(*sys.argv[1:])

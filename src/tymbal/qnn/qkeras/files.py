"""A user's QKeras model, read as data: no code in the file is run."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import qkeras
import tf_keras

from tymbal.core.errors import require, translate_read_errors

_SUPPORTED_LAYERS = {"InputLayer", "Reshape", "Flatten", "Dropout", "QDense", "QConv2D", "QActivation"}
_SUPPORTED_QUANTISERS = {"quantized_bits", "quantized_relu"}
_MAX_FRACTION_BITS = 16
# These only affect training. They can name any class, so they are dropped without being deserialised.
_TRAINING_KEY_SUFFIXES = ("_initializer", "_regularizer", "_constraint", "_range")


def _parse_quantiser(description: Any, source: str) -> Any:
    """Build a quantiser from its `description`, a dictionary or text such as `quantized_relu(10, 6)`."""
    if description in (None, "linear"):
        return description
    name = description.partition("(")[0].strip() if isinstance(description, str) else description["class_name"]
    require(
        name in _SUPPORTED_QUANTISERS,
        f"{source} uses {name}, which is not supported. Use quantized_bits or quantized_relu.",
    )
    if isinstance(description, str):
        return qkeras.get_quantizer(description)
    return getattr(qkeras, name).from_config(description["config"])


def _fold_scale(quantiser: Any, weights: Any, source: str) -> tuple[Any, Any]:
    """Return an unscaled quantiser and weights whose quantised values equal `quantiser(weights)`.

    By default QKeras scales each unit's weights by a power of two, which hls4ml 1.3 cannot convert under NumPy 2.
    """
    if getattr(quantiser, "alpha", None) in (None, 1):
        return quantiser, weights
    values = quantiser(weights).numpy()
    exact_fraction_bits = [bits for bits in range(_MAX_FRACTION_BITS + 1) if not (values * 2**bits % 1).any()]
    require(exact_fraction_bits, f"{source} has a scale that is not a power of two. Use alpha=1 or alpha='auto_po2'.")
    integer_bits = max(math.frexp(abs(values).max())[1], 0)
    return qkeras.quantized_bits(max(1 + integer_bits + exact_fraction_bits[0], 2), integer_bits, 1, alpha=1.0), values


def _read_layers(path: Path, descriptions: list[dict[str, Any]], weights_group: Any) -> Iterator[tuple[Any, list[Any]]]:
    """Yield an unbuilt layer for each of `descriptions`, with its weights from the HDF5 group `weights_group`."""
    previous_name = None
    for description in descriptions:
        class_name, config = description["class_name"], description["config"]
        name = config["name"]
        source = f"{path}: layer '{name}'"
        require(
            class_name in _SUPPORTED_LAYERS,
            f"{source} is a {class_name}. Use only {', '.join(sorted(_SUPPORTED_LAYERS))}, "
            "with batch normalisation folded into the layer before it.",
        )
        require(name.isidentifier(), f"{path}: {name!r} cannot name a layer in C++. Use letters, digits and _.")
        input_names = [inbound[0] for node in description.get("inbound_nodes", ()) for inbound in node]
        require(
            input_names in ([], [previous_name]), f"{source} does not follow '{previous_name}'. Use a sequential model."
        )
        previous_name = name
        arguments = {
            key: _parse_quantiser(value, source) if key == "activation" or key.endswith("_quantizer") else value
            for key, value in config.items()
            if key != "dtype" and not key.endswith(_TRAINING_KEY_SUFFIXES)
        }
        weight_names = weights_group[name].attrs["weight_names"] if name in weights_group else []
        weights = [weights_group[name][weight_name][()] for weight_name in weight_names]
        for index, key in enumerate(("kernel_quantizer", "bias_quantizer")[: len(weights)]):
            arguments[key], weights[index] = _fold_scale(arguments[key], weights[index], source)
        yield getattr(qkeras if class_name.startswith("Q") else tf_keras.layers, class_name)(**arguments), weights


def read_model(path: Path) -> Any:
    """Rebuild a chain of supported layers, with their weights, from the Keras 2 `.h5` file `path`."""
    with translate_read_errors(path, "a QKeras model in HDF5"), h5py.File(path) as file:
        require("model_config" in file.attrs, f"{path}: holds no model. Write it with model.save('NAME.h5').")
        descriptions = json.loads(file.attrs["model_config"])["config"]["layers"]
        (input_layer, _), *layers = _read_layers(path, descriptions, file["model_weights"])
        outputs = input_layer.output
        for layer, weights in layers:
            outputs = layer(outputs)
            layer.set_weights(weights)
        return tf_keras.Model(input_layer.output, outputs)

"""Conversion of a Keras model to an hls4ml project for Vitis, and the C simulation of that project."""

import contextlib
import ctypes
import json
import math
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from tymbal.core.arrays import Array
from tymbal.core.errors import TymbalError
from tymbal.qnn.settings import HlsTarget

TOP_FUNCTION = "network"


def set_convolution_parallelism(model: Any, config: dict[str, Any], interval: int) -> None:
    """Distribute the positions of each convolution of `model` over the cycles of `interval`, in hls4ml's `config`.

    The loop itself takes one cycle. At interval 4 the CICADA student's 63 positions run 21 at a time, as published.
    """
    for layer in model.layers:
        if "Conv" in type(layer).__name__:
            position_count = math.prod(layer.output.shape[1:-1])
            cycle_count = max(count for count in range(1, max(interval, 2)) if position_count % count == 0)
            layer_config = config.setdefault("LayerName", {}).setdefault(layer.name, {})
            layer_config["ParallelizationFactor"] = position_count // cycle_count


def write_project(model: Any, config: dict[str, Any], target: HlsTarget, project_directory: Path) -> None:
    """Convert `model` with hls4ml's `config`, and write the project for `target` to `project_directory`."""
    import hls4ml

    # The project records its own path, so it gets a relative one.
    with contextlib.chdir(project_directory.parent):
        hls4ml.converters.convert_from_keras_model(
            model,
            hls_config=config,
            backend="Vitis",
            io_type="io_parallel",
            part=target.part,
            clock_period=target.clock_ns,
            project_name=TOP_FUNCTION,
            output_dir=project_directory.name,
        ).write()


def write_test_data(project_directory: Path, inputs: Array, outputs: Array) -> None:
    """Write the rows `inputs` and their expected `outputs` for the test bench in `project_directory`."""
    np.savetxt(project_directory / "tb_data" / "tb_input_features.dat", inputs, fmt="%.17g")
    np.savetxt(project_directory / "tb_data" / "tb_output_predictions.dat", outputs, fmt="%.17g")


def simulate_project(project_directory: Path, inputs: Array, output_count: int) -> Array:
    """Compile the C++ in `project_directory`, and return its outputs (N, output_count) for the rows `inputs`."""
    if not shutil.which("g++"):
        raise TymbalError("g++ is not on PATH, and hls4ml's C simulation needs it. Install a C++ compiler.")
    with tempfile.TemporaryDirectory() as build_directory:
        library_path = Path(build_directory) / "network.so"
        # One translation unit with no optimisation builds several times faster than hls4ml's own script, and
        # building takes far longer than simulating a thousand events.
        command = [
            *("g++", "-std=c++14", "-O0", "-w", "-fPIC", "-shared", "-Ifirmware/ap_types"),
            f"-DWEIGHTS_DIR={json.dumps(str(project_directory.resolve() / 'firmware' / 'weights'))}",
            *("-include", f"firmware/{TOP_FUNCTION}.cpp", f"{TOP_FUNCTION}_bridge.cpp", "-o", str(library_path)),
        ]
        build_result = subprocess.run(command, cwd=project_directory, capture_output=True, text=True, check=False)
        if build_result.returncode:
            raise TymbalError(f"the hls4ml project does not compile:\n{build_result.stderr[-2000:]}")
        top_function = ctypes.CDLL(str(library_path))[f"{TOP_FUNCTION}_double"]
    top_function.argtypes = [np.ctypeslib.ndpointer(np.float64, flags="C_CONTIGUOUS")] * 2
    top_function.restype = None
    outputs = np.zeros((len(inputs), output_count))
    for input_row, output_row in zip(np.ascontiguousarray(inputs), outputs, strict=True):
        top_function(input_row, output_row)
    return outputs

"""Logic-gate networks

The peer is torchlogix 0.2.2. Name an interpreter that has it and tymbal in
`TYMBAL_TORCHLOGIX_PYTHON`, and both sides are timed there, in one process.

A training step is forward, loss, backward and Adam at batch 128, on random counts. Ours starts from raw counts.
torchlogix starts from ready bits, and gets the best of its three parametrisations, eager or compiled, on one thread or
all. Its group sum stays outside `torch.compile`, since torch 2.13 crashes with it inside. For inference each library
simplifies a network of random gates, and both use all threads.
"""

import json
import math
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from functools import partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import numba
import numpy as np
import torch

from benchmarks.harness import Row, measure_command, measure_seconds
from tymbal.circuit import simplify
from tymbal.lgn import Student
from tymbal.lgn.dataset import prepare_dataset
from tymbal.lgn.network_student import LogicStudent
from tymbal.lgn.networks.adam import Adam
from tymbal.lgn.networks.training import run_training_step, use_single_torch_thread

ROOT = Path(__file__).parents[1]
BATCH_SIZE, REPEAT_COUNT = 128, 4
THREAD_COUNT = numba.config.NUMBA_NUM_THREADS
THRESHOLDS = (1, 3)
BASE_SETTINGS = Student(
    kind="lgn",
    wiring="anywhere",
    depth=3,
    stride=1,
    pool=1,
    thresholds=THRESHOLDS,
    learn_thresholds=False,
    output="linear",
    hard_share=0,
)
SHAPES = {
    "dense 504-4096-4096-2048": ((18, 14), replace(BASE_SETTINGS, layers=(4096, 4096, 2048))),
    "2x18x14, 32 trees, 4096-2048": (
        (18, 14),
        replace(BASE_SETTINGS, kind="clgn", trees=32, field=3, layers=(4096, 2048)),
    ),
    "dense 1568-8000-8000": ((28, 28), replace(BASE_SETTINGS, layers=(8000, 8000))),
    "2x12x12, 16 trees 5x5, OR pool, 2048-1024": (
        (12, 12),
        replace(BASE_SETTINGS, kind="clgn", trees=16, field=5, pool=2, layers=(2048, 1024)),
    ),
}
HAS_PEER = find_spec("torchlogix") is not None
NO_PEER_NOTE = "set TYMBAL_TORCHLOGIX_PYTHON for the peer"


def draw_counts(event_count, shape):
    """Draw `event_count` images of `shape`, with geometrically distributed counts."""
    return (np.random.default_rng(0).geometric(0.4, (event_count, *shape)) - 1).astype(np.uint16)


def encode_thresholds(inputs):
    """Encode `inputs` (N, ...) as the thermometer bits (N, level_count, ...) that the peer takes."""
    return np.stack([inputs >= threshold for threshold in THRESHOLDS], axis=1)


def build_tymbal_model(shape, settings):
    """Build an untrained student with `settings`, for images of `shape`."""
    inputs = draw_counts(1000, shape)
    return LogicStudent(settings, prepare_dataset(inputs, inputs.mean(axis=(1, 2))))


def build_peer_model(shape, settings, parametrisation):
    """Build the torchlogix network that matches `settings`, with gates in `parametrisation`."""
    from torchlogix import layers

    torch.manual_seed(0)
    options = {"parametrization": parametrisation}
    options["parametrization_kwargs"] = {"weight_init": "residual" if settings.residual else "random"}
    modules = []
    width = len(THRESHOLDS) * math.prod(shape)
    if settings.kind == "clgn":
        modules.append(
            layers.LogicConv2d(shape, len(THRESHOLDS), settings.trees, settings.depth, settings.field, **options)
        )
        if settings.pool > 1:
            modules.append(layers.OrPooling2d(settings.pool, settings.pool, 0))
        width = settings.trees * math.prod((side - settings.field + 1) // settings.pool for side in shape)
    modules.append(torch.nn.Flatten())
    for gate_count in settings.layers:
        modules.append(layers.LogicDense(width, gate_count, **options))
        width = gate_count
    return torch.nn.Sequential(*modules, layers.GroupSum(1))


def measure_step_rate(run_step, step_count):
    """Measure the images a second of `step_count` calls of `run_step`."""
    return step_count * BATCH_SIZE / measure_seconds(lambda: [run_step() for _ in range(step_count)], REPEAT_COUNT)


def measure_tymbal_training(shape, settings):
    """Measure images a second from raw counts: thermometer, parametrisation, forward, loss, backward and Adam."""
    inputs, scores = draw_counts(BATCH_SIZE, shape), np.ones(BATCH_SIZE)
    with use_single_torch_thread():
        model = build_tymbal_model(shape, settings)
        adam = Adam(model.parameters())
        return measure_step_rate(lambda: run_training_step(model, adam, inputs, scores, 0.01, 0), 30)


def measure_peer_training(shape, settings, parametrisation, is_compiled, thread_count):
    """Measure the peer's images a second from precomputed bits, with torch's fastest Adam."""
    inputs, scores = (
        torch.from_numpy(encode_thresholds(draw_counts(BATCH_SIZE, shape))).float(),
        torch.ones(BATCH_SIZE, 1),
    )
    model = build_peer_model(shape, settings, parametrisation)
    adam = torch.optim.Adam(model.parameters(), 0.01, fused=True)
    torch.set_num_threads(thread_count)
    torch.compiler.reset()
    # With the sum inside, torch 2.13 compiles a backward pass that writes out of bounds.
    forward = torch.nn.Sequential(torch.compile(model[:-1]), model[-1]) if is_compiled else model

    def run_step():
        adam.zero_grad()
        torch.nn.functional.l1_loss(forward(inputs), scores).backward()
        adam.step()

    return measure_step_rate(run_step, 2 if is_compiled else 1)


def measure_training_rows(name, shape, settings):
    """Measure training against the peer's three parametrisations, eager and compiled, and the best on one thread."""
    peer_rate, note = None, NO_PEER_NOTE
    if HAS_PEER:
        choices = product(("raw", "warp", "light"), (False, True), [THREAD_COUNT])
        rates = {choice: measure_peer_training(shape, settings, *choice) for choice in choices}
        single_thread_choice = *max(rates, key=rates.get)[:2], 1
        rates[single_thread_choice] = measure_peer_training(shape, settings, *single_thread_choice)
        (form, is_compiled, thread_count), peer_rate = max(rates.items(), key=lambda item: item[1])
        note = f"its best: {form}, {'torch.compile' if is_compiled else 'eager'}, threads: {thread_count}"
    softmax_rate = measure_tymbal_training(shape, replace(settings, gates="softmax"))
    note += f"; ours with 16 logits: {softmax_rate:,.0f}"
    yield Row(
        f"Training step, {name}",
        "images/s",
        measure_tymbal_training(shape, settings),
        "torchlogix",
        peer_rate,
        "10x",
        note,
    )


def measure_inference_rows(name, shape, settings):
    """Measure inference of a simplified random network. The peer starts from booleans, on as many threads."""
    settings = replace(settings, residual=False)
    circuit = simplify(build_tymbal_model(shape, settings).build_circuit())
    inputs = np.tile(draw_counts(2**12, shape), (64, 1, 1))
    peer_rate, note = None, NO_PEER_NOTE
    if HAS_PEER:
        from torchlogix import Circuit

        blocks = np.split(encode_thresholds(inputs), 16)
        peer_circuit = Circuit.from_model(build_peer_model(shape, settings, "raw"), list(blocks[0].shape[1:]))
        peer_circuit.simplify()
        peer_circuit.compile(opt_level=3, pack_bits=64)
        with ThreadPoolExecutor(THREAD_COUNT) as pool:
            peer_rate = len(inputs) / measure_seconds(
                lambda: list(pool.map(partial(peer_circuit, use_compiled=True), blocks)), REPEAT_COUNT
            )
        note = f"{circuit.gate_count:,} gates against its {len(peer_circuit.gates):,}"
    tymbal_rate = len(inputs) / measure_seconds(lambda: circuit(inputs), REPEAT_COUNT)
    yield Row(
        f"Inference from counts, {name}", "images/s", tymbal_rate, "torchlogix, 64-bit C, -O3", peer_rate, "5x", note
    )


def measure_memory_rows(event_count=10**7):
    """Measure the peak memory of `tymbal score` on a file of `event_count` images."""
    shape, settings = next(iter(SHAPES.values()))
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        block = draw_counts(10**5, shape)
        simplify(build_tymbal_model(shape, replace(settings, residual=False)).build_circuit()).save(
            directory / "model.tymbal"
        )
        with (directory / "images.npy").open("wb") as file:
            header = {"descr": block.dtype.str, "fortran_order": False, "shape": (event_count, *shape)}
            np.lib.format.write_array_header_1_0(file, header)
            for _ in range(event_count // len(block)):
                block.tofile(file)
        files = directory / "model.tymbal", directory / "images.npy", "-o", directory / "scores.npy"
        seconds, peak_mb = measure_command(Path(sys.executable).with_name("tymbal"), "score", *files)
    yield Row(
        "`tymbal score`, 10 million images from disk", "MB", peak_mb, target="under 1,000", note=f"{seconds:.1f} s"
    )


def measure_comparison_rows():
    """Measure training and inference for each of `SHAPES`."""
    for name, (shape, settings) in SHAPES.items():
        yield from measure_training_rows(name, shape, settings)
        yield from measure_inference_rows(name, shape, settings)


def run():
    """Yield the rows of this benchmark. The comparisons run in the peer's interpreter, if one is named."""
    yield from measure_memory_rows()
    if python := os.environ.get("TYMBAL_TORCHLOGIX_PYTHON"):
        command = [python, "-m", "benchmarks.bench_lgn"]
        process = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True)
        yield from (Row(**json.loads(line)) for line in process.stdout.splitlines() if line.startswith("{"))
    else:
        yield from measure_comparison_rows()


if __name__ == "__main__":
    for row in measure_comparison_rows():
        print(json.dumps(asdict(row)), flush=True)

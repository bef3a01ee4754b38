"""On a GPU

Each row runs the same call on the GPU and on all cores of the same machine's CPU, on generated events. Library rows
leave out the loading of torch and CUDA, which the commands include. Scaling the events, choosing the features and the
optimiser's steps stay on the CPU, so the GPU is faster only where passes over many events dominate the time. The logic
layers run as plain torch on the GPU, and in the Numba kernel on the CPU. Small batches cannot keep a GPU busy.
"""

import copy
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.harness import Row, measure_command, measure_seconds
from tymbal.lgn.layers import LogicDense, LogicNetwork
from tymbal.lgn.networks.training import use_single_torch_thread
from tymbal.nplm import Settings, compare, fit
from tymbal.nplm.study_settings import NullStudy
from tymbal.nplm.synthetic import generate_drift_events

DEVICES = ("cuda", "cpu")


def build_row(case, unit, on_gpu, on_cpu, note=""):
    return Row(case, unit, on_gpu, "the CPU", on_cpu, note=note)


def generate_samples(sizes, features=5):
    rng = np.random.default_rng(0)
    return [generate_drift_events(rng, size) if features == 5 else rng.normal(size=(size, features)) for size in sizes]


def measure_library_row(function, settings, sizes, features=5):
    tables, t = generate_samples(sizes, features), {}

    def run_test(device):
        t[device] = function(*tables, settings=replace(settings, device=device)).t

    seconds = [
        measure_seconds(partial(run_test, device), 2 if sum(sizes) < 10_000 else 1, warm=False) for device in DEVICES
    ]
    case = f"{function.__name__}(): {sizes[0]:,} + {sizes[1]:,} events, {features} features"
    return build_row(case, "s", *seconds, f"t = {t['cuda']:.2f}, on the CPU {t['cpu']:.2f}")


def measure_command_row(sizes):
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory) / name for name in ("reference.npy", "data.npy")]
        for path, events in zip(paths, generate_samples(sizes), strict=True):
            np.save(path, events)
        command = Path(sys.executable).with_name("tymbal"), "compare", *paths, "--device"
        seconds = [measure_command(*command, device)[0] for device in DEVICES]
    return build_row("tymbal compare: {:,} + {:,} events, 5 features".format(*sizes), "s", *seconds)


def measure_layers_row(batch):
    network = LogicNetwork([LogicDense(504, 4096), LogicDense(4096, 4096), LogicDense(4096, 2048)])

    def measure_rate(device):
        module, x = copy.deepcopy(network).to(device), torch.rand(batch, 504, device=device).round()

        def run_steps():
            for _ in range(10):
                module(x).sum().backward()
            torch.cuda.synchronize()

        return 10 * batch / measure_seconds(run_steps)

    with use_single_torch_thread():
        rates = [measure_rate(device) for device in DEVICES]
    return build_row(f"Logic layers 504-4096-4096-2048, forward and backward, batch {batch:,}", "events/s", *rates)


def run():
    if not torch.cuda.is_available():
        return
    one_fit = replace(NullStudy().test, converge=True)
    compare(*generate_samples((6000, 6000)), toys=3, settings=Settings(device="cuda"))
    first = measure_library_row(fit, one_fit, (2000, 500))
    yield replace(first, note=f"{first.note}. Every row's GPU: one {torch.cuda.get_device_name()}")
    yield measure_library_row(fit, one_fit, (8_000_000, 2_000_000))
    for sizes in ((2000, 500), (40_000, 20_000), (200_000, 2000), (1_000_000, 1_000_000), (5_000_000, 5_000_000)):
        yield measure_library_row(compare, Settings(), sizes)
    yield measure_library_row(compare, Settings(), (1_000_000, 1_000_000), 30)
    yield from map(measure_command_row, ((2000, 500), (5_000_000, 5_000_000)))
    yield from map(measure_layers_row, (128, 8192))

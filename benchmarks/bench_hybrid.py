"""The hybrid reconstruction

Simulated muons, on one thread. The method is compared with our exhaustive fit, and its two networks with other ways to
run the same integer weights. On a thousand hits, the overhead of the call narrows the lead.
"""

from functools import partial

import numpy as np
from alkaid.types import CombLogic
from numba import njit
from threadpoolctl import threadpool_limits

from benchmarks.harness import Row, measure_seconds
from tymbal.drift.hybrid.examples import build_labelled_examples, simulate_dense_run
from tymbal.drift.hybrid.networks import evaluate_network, get_network_directory, load_network
from tymbal.drift.hybrid.stubs import find_stubs
from tymbal.drift.reconstruct import exhaustive
from tymbal.drift.reconstruct.clusters import select_candidate_hits
from tymbal.drift.settings import FitSettings, Geometry
from tymbal.drift.simulate.settings import ChamberSimulation

BLOCK_SIZE, BLOCK_COUNT = 256, 200


def evaluate_with_numpy(layers, blocks):
    """Evaluate `layers` on each of `blocks` in float32, which is exact for these integers and uses BLAS."""
    for block in blocks:
        for weights, bias, shift, high in layers:
            block = weights @ block + bias
            block = np.clip(np.floor(block * 2.0**-shift), 0, high) if high else block
    return block


@njit
def evaluate_with_numba(network, blocks):
    """Evaluate `network` on each of `blocks` inside Numba, as the reconstruction does."""
    values = np.zeros((network.input_count + len(network.units), BLOCK_SIZE), np.int32)
    for block in blocks:
        for row in range(network.input_count):
            for lane in range(BLOCK_SIZE):
                values[row, lane] = block[row, lane]
        evaluate_network(network, values)
    return values


def measure_network(name, rows):
    """Yield the rate of the network `name` on the input `rows`, against each peer."""
    arrays, network = np.load(get_network_directory(None, name) / "network.npz"), load_network(None, name)
    layers = [
        (
            arrays[f"weights_{index}"].T.astype(np.float32),
            arrays[f"bias_{index}"][:, None].astype(np.float32),
            int(arrays[f"shift_{index}"]),
            int(arrays[f"high_{index}"]),
        )
        for index in range(arrays["layers"])
    ]
    numba_blocks = rows.reshape(-1, BLOCK_SIZE, network.input_count).swapaxes(1, 2).copy()
    # NumPy is fastest in larger blocks.
    numpy_blocks = rows.reshape(-1, 8 * BLOCK_SIZE, network.input_count).swapaxes(1, 2).astype(np.float32, order="C")
    expected = evaluate_with_numpy(layers, numpy_blocks)[:, -BLOCK_SIZE:]
    assert np.array_equal(evaluate_with_numba(network, numba_blocks)[-len(expected) :], expected)
    logic = CombLogic.load(get_network_directory(None, name) / "alir.json.gz")
    rate = len(rows) / measure_seconds(partial(evaluate_with_numba, network, numba_blocks), 10)
    for peer, function in (
        ("NumPy, float32", partial(evaluate_with_numpy, layers, numpy_blocks)),
        ("alkaid's interpreter", partial(logic.predict, rows.astype(float), n_threads=1)),
    ):
        yield Row(f"Hybrid method, {name} network", "macro-cells/s", rate, peer, len(rows) / measure_seconds(function))


def run():
    """Yield the rates of the hybrid method and of its networks."""
    geometry = Geometry()
    simulated = simulate_dense_run(100_000, 1, ChamberSimulation(), geometry)
    hits = select_candidate_hits(simulated.hits, geometry)[0]
    for part in (hits[:1000], hits):
        rate, peer_rate = (
            len(part) / measure_seconds(function, 10)
            for function in (
                partial(find_stubs, part, geometry),
                partial(exhaustive.find_stubs, part, geometry, FitSettings()),
            )
        )
        yield Row(
            f"Hybrid method, {len(part):,} clustered hits to stubs", "hits/s", rate, "our exhaustive fit", peer_rate
        )
    with threadpool_limits(1):
        for name, (rows, *_) in build_labelled_examples(simulated, geometry, np.random.default_rng(0)).items():
            yield from measure_network(name, np.ascontiguousarray(rows[: BLOCK_SIZE * BLOCK_COUNT]))

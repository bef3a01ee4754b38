import numpy as np
import pytest
from alkaid.trace import FVArray, trace
from alkaid.trace.ops import quantize, relu
from alkaid.trace.passes import dead_code_elimin, fuse_ternary_adders

from tymbal.core.errors import InputError, TymbalError
from tymbal.hardware.emit import export_network
from tymbal.hardware.settings import FpgaTarget
from tymbal.hardware.synthesis.cost import measure_yosys_cost
from tymbal.hardware.verify.simulation import simulate_design


def make_signed_inputs(count):
    """Make `count` symbolic inputs with the range -8 to 7.75, and 300 rows of values for them."""
    values = np.random.default_rng(0).integers(-32, 32, (300, count)) / 4
    values[:2] = [[-8], [7.75]]
    return FVArray.from_kif(np.ones(count, int), np.full(count, 3), np.full(count, 2)), values


def apply_two_layers(x, activation):
    rng = np.random.default_rng(1)
    hidden_weights, output_weights = rng.integers(-15, 16, (6, 4)) / 8, rng.integers(-7, 8, (4, 2)) / 2
    hidden_weights[3] = 0
    return activation(x @ hidden_weights + np.array([0.5, -3, 0, 1.125])) @ output_weights


@pytest.fixture
def network(tmp_path):
    symbols, x = make_signed_inputs(6)
    saturation = {"k": 0, "i": 3, "f": 1, "overflow_mode": "SAT", "round_mode": "RND"}
    trace(symbols, apply_two_layers(symbols, lambda hidden: quantize(relu(hidden), **saturation))).save(
        tmp_path / "alir.json.gz"
    )
    y = apply_two_layers(x, lambda hidden: np.clip(np.floor(2 * hidden + 0.5) / 2, 0, 7.5))
    return tmp_path / "alir.json.gz", x, y


def test_network_matches_numpy_and_respects_level_limit(network, tmp_path):
    design = export_network(*network, tmp_path / "design", "net", FpgaTarget(max_levels=4))
    cost = measure_yosys_cost(tmp_path / "design")
    assert cost["simulated"] > 300
    assert cost["proved"] == []
    assert len(cost["stage_levels"]) == design.latency_cycles > 2
    assert max(cost["stage_levels"]) == 4
    assert cost["dsp"] == 0


@pytest.mark.parametrize("ternary", [False, True])
def test_every_operation_matches_alkaid_interpreter(tmp_path, ternary):
    symbols, x = make_signed_inputs(4)
    a, b, c, d = symbols
    unsigned = c.relu(i=2, f=1)
    table = np.sin(symbols[:1] + symbols[1:2]).quantize(1, 1, 5)[0]
    results = [-a, a * b, unsigned * d, a - 4 * b + c / 2 - d, -a - b, a + 0.375, b - 20, unsigned, table, a * 0 + 1.5]
    results += [a & b, a | unsigned, a ^ (b * 2), ~a, a.unary_bit_op("any"), unsigned.unary_bit_op("all"), a * 0]
    results += [a.max_of(b), abs(d), d.quantize(1, 1, 0, overflow_mode="SAT"), d.quantize(1, 1, 1)]
    program = trace(symbols, FVArray(np.array(results)))
    if ternary:
        program = dead_code_elimin(fuse_ternary_adders(program))
    assert {op.opcode for op in program.ops} >= {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11 if ternary else 0}
    program.save(tmp_path / "alir.json")
    export_network(tmp_path / "alir.json", x, program.predict(x, n_threads=1), tmp_path / "design", "all")
    assert simulate_design(tmp_path / "design") > 300


@pytest.mark.peer_fault
def test_fully_pruned_layer_exports_as_constant(tmp_path):
    symbols, x = make_signed_inputs(3)
    trace(symbols, relu(symbols @ np.zeros((3, 2))) @ np.ones((2, 2)) + np.array([1.5, 0])).save(tmp_path / "alir.json")
    export_network(tmp_path / "alir.json", x, np.tile([1.5, 0], (len(x), 1)), tmp_path / "design", "pruned")
    assert simulate_design(tmp_path / "design") > 300


@pytest.mark.peer_fault
def test_network_that_differs_from_its_vectors_is_rejected(network, tmp_path):
    path, x, y = network
    export_network(path, x, y[::-1], tmp_path / "design", "net")
    with pytest.raises(TymbalError, match="y is wrong"):
        simulate_design(tmp_path / "design")
    with pytest.raises(InputError, match="do not fit"):
        export_network(path, x, y + 2**-9, tmp_path / "other", "net")
    assert not (tmp_path / "other").exists()

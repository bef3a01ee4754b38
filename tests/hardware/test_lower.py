import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.circuits import compute_reference_codes, make_popcount_circuit, make_random_circuit, make_random_inputs
from tymbal.circuit import UNUSED, Circuit
from tymbal.hardware.lower import estimate, lower_circuit
from tymbal.hardware.netlist.arithmetic import build_argmax, build_comparator, build_lookup_table
from tymbal.hardware.netlist.graph import FIRST_INPUT, GATE, NetlistBuilder
from tymbal.hardware.netlist.mapping import map_to_luts
from tymbal.hardware.settings import FpgaTarget


def evaluate_netlist(netlist, x, bits):
    """Compute the output word of `netlist` for each row of `x`, whose values have `bits` bits, node by node."""
    values = np.zeros((len(netlist.kind), len(x)), np.int64)
    values[1] = 1
    values[FIRST_INPUT : FIRST_INPUT + netlist.input_bits] = (
        (x[:, :, None] >> np.arange(bits) & 1).reshape(len(x), -1).T
    )
    counters = {first: shape for shape, pins in netlist.counters.items() for first in pins}
    chains = {pins[0]: pins for pins in netlist.chains}

    def pack_word(nodes):
        return sum((values[node] << bit for bit, node in enumerate(nodes)), np.zeros(len(x), np.int64))

    for node, kind in enumerate(netlist.kind):
        if kind == GATE:
            row = pack_word(source for source in netlist.fanin[node] if source != UNUSED)
            values[node] = netlist.table[node] >> row.astype(np.uint64) & 1
        elif shape := counters.get(node):
            inputs = netlist.fanin[node, : shape.input_count]
            total = values[inputs].sum(axis=0) + values[inputs[shape.low_count :]].sum(axis=0)
            values[node : node + shape.output_count] = total >> np.arange(shape.output_count)[:, None] & 1
        elif pins := chains.get(node):
            propagate, generate = pack_word(netlist.fanin[pins, 0]), pack_word(netlist.fanin[pins[1:], 1])
            values[pins] = (propagate ^ generate) + generate >> np.arange(len(pins))[:, None] & 1
    return pack_word(netlist.outputs)


@given(
    st.integers(0, 10**6), st.integers(1, 16), st.integers(0, 200), st.integers(1, 600), st.sampled_from([1, 9, 10**6])
)
def test_lowered_netlist_matches_reference_codes(seed, bits, term_count, table_size, max_weight):
    circuit = make_random_circuit(
        seed, input_bits=bits, gate_count=150, term_count=term_count, table_size=table_size, max_weight=max_weight
    )
    x = make_random_inputs(circuit, 64).reshape(64, -1).astype(np.int64)
    netlist = lower_circuit(circuit).netlist
    assert (evaluate_netlist(netlist, x, bits) == compute_reference_codes(circuit, x) % 2 ** len(netlist.outputs)).all()


@pytest.mark.parametrize(("count", "bits", "signed"), [(2, 1, True), (3, 4, False), (5, 10, True), (10, 32, True)])
def test_build_argmax_matches_numpy(count, bits, signed):
    rng = np.random.default_rng(0)
    # Values that differ in one bit, or in none, exercise every slice of the comparators.
    x = rng.integers(2**bits, size=(500, 1)) ^ (1 << rng.integers(bits + 1, size=(500, count)) >> 1)
    builder = NetlistBuilder(count * bits)
    words = (FIRST_INPUT + np.arange(count * bits).reshape(count, bits)).tolist()
    netlist = builder.build_netlist(build_argmax(builder, words, signed))
    values = x - signed * (x >> bits - 1 << bits)
    np.testing.assert_array_equal(evaluate_netlist(netlist, x, bits), values.argmax(axis=1))


def test_outputs_share_logic_and_identity_table_needs_no_luts():
    """Each of three sums adds the same 11 comparisons of two LUTs."""
    inputs = np.arange(11)
    terms = {"sum_nodes": np.tile(inputs, 3), "sum_weights": [1] * 33, "sum_indices": np.arange(3).repeat(11)}
    circuit = Circuit(
        (11,),
        10,
        inputs,
        [333] * 11,
        [],
        [],
        sum_shift=0,
        output_table=range(16),
        fraction_bits=0,
        sum_count=3,
        **terms,
    )
    parts = estimate(circuit).parts
    assert (parts["logic"], parts["table"]) == (22, 0)


def test_ten_bit_comparator_is_correct_in_at_most_two_luts():
    x = np.arange(1024)
    for threshold in range(1025):
        builder = NetlistBuilder(10)
        netlist = builder.build_netlist([build_comparator(builder, range(FIRST_INPUT, FIRST_INPUT + 10), threshold)])
        assert (evaluate_netlist(netlist, x[:, None], 10) == (x >= threshold)).all()
        assert (map_to_luts(netlist).is_mapped & (netlist.kind == GATE)).sum() <= (2 if threshold % 16 else 1)


@given(st.integers(500, 4000))
def test_popcount_needs_at_most_1_05_luts_per_bit(bits):
    assert estimate(make_popcount_circuit(bits)).lut <= 1.05 * bits


def test_lookup_table_shares_lut_between_segment_and_its_inverse():
    """With two separate LUTs, Yosys would derive one by inverting the other, which adds a logic level."""
    segment = np.random.default_rng(0).integers(2, size=64)
    builder = NetlistBuilder(8)
    codes = np.concatenate([segment, 1 - segment, 1 - segment, segment])
    netlist = builder.build_netlist(build_lookup_table(builder, range(FIRST_INPUT, FIRST_INPUT + 8), codes, 1))
    assert (evaluate_netlist(netlist, np.arange(256)[:, None], 8) == codes).all()
    assert (netlist.kind == GATE).sum() == 2


@pytest.mark.parametrize(("clock_ns", "levels"), [(1.25, 1), (3.125, 2), (6.25, 6), (25, 26)])
def test_clock_period_determines_levels_per_stage(clock_ns, levels):
    resource_estimate = estimate(make_popcount_circuit(500), FpgaTarget(clock_ns))
    assert resource_estimate.latency_cycles == -(-resource_estimate.levels // levels)

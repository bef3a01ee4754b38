"""Seeded random circuits, edge-case circuits, and a reference implementation of the circuit's definition."""

from dataclasses import replace

import numpy as np

from tymbal.circuit import MAX_FAN_IN, UNUSED, Circuit, Quantisation
from tymbal.circuit.declarations import declare_input_formats, declare_output_format


def make_random_circuit(
    seed,
    input_shape=(3, 4),
    input_bits=10,
    comparison_count=24,
    gate_count=40,
    term_count=16,
    max_fan_in=6,
    max_weight=9,
    table_size=32,
):
    """Make a circuit with constant comparisons, every fan-in, repeated pins, unused table bits and negative codes."""
    rng = np.random.default_rng(seed)
    thresholds = rng.integers(1, 2**input_bits, comparison_count)
    is_extreme = rng.random(comparison_count) < 0.1
    thresholds[is_extreme] = rng.choice([0, 1, 2**input_bits - 1, 2**input_bits], is_extreme.sum())
    node_count = comparison_count + gate_count
    gate_nodes = np.arange(comparison_count, node_count)[:, None]
    fan_in = np.where(rng.random(gate_count) < 0.05, 0, rng.integers(1, max_fan_in + 1, gate_count))[:, None]
    sources = (rng.random((gate_count, MAX_FAN_IN)) * gate_nodes).astype(int)
    term_count = term_count if node_count else 0
    weights = rng.integers(1, max_weight + 1, term_count)
    return Circuit(
        input_shape=input_shape,
        input_bits=input_bits,
        compare_input=rng.integers(0, np.prod(input_shape), comparison_count),
        compare_threshold=thresholds,
        gate_inputs=np.where((np.arange(MAX_FAN_IN) < fan_in) & (gate_nodes > 0), sources, UNUSED),
        gate_table=rng.integers(0, 2**64, gate_count, np.uint64),
        sum_nodes=rng.integers(0, max(node_count, 1), term_count),
        sum_weights=weights,
        sum_shift=max(0, int(weights.sum() // table_size).bit_length() - int(rng.integers(2))),
        output_table=rng.integers(-(2**11), 2**15, table_size),
        fraction_bits=int(rng.integers(-2, 9)),
    )


def make_layered_circuit(seed, sum_counts, hidden_bits=5, **options):
    """Make a circuit with one random layer for each of `sum_counts`. `options` are those of `make_random_circuit`."""
    rng = np.random.default_rng(seed)
    circuit = None
    for index, sum_count in reversed(list(enumerate(sum_counts))):
        inputs = {"input_shape": (sum_counts[index - 1],), "input_bits": hidden_bits} if index else {}
        layer = make_random_circuit(seed + index, **{"term_count": 12 * sum_count} | options | inputs)
        layer = replace(layer, sum_count=sum_count, sum_indices=rng.integers(0, sum_count, len(layer.sum_nodes)))
        circuit = replace(
            narrow_comparisons(layer, seed) if index % 2 else layer,
            sum_shift=(layer.max_count // len(layer.output_table)).bit_length(),
            output_table=layer.output_table % 2**hidden_bits if circuit else layer.output_table - 2**13,
            fraction_bits=3,
            next_layer=circuit,
        )
    return circuit


def make_formatted_circuit(seed):
    """Make a circuit whose input types are finer, coarser, wider and narrower than its quantisation."""
    rng = np.random.default_rng(seed)
    types = ["ap_fixed<12,4>", "ap_int<9>", "ap_uint<3>", "ap_fixed<4,7>", "ap_int<32>", "ap_int<1>", "ap_ufixed<10,6>"]
    steps = np.exp2([-3, 0, -2, 1, 25, 2, -1])
    circuit = make_random_circuit(
        seed, input_shape=(7,), input_bits=6, comparison_count=40, term_count=60, table_size=256
    )
    circuit = replace(
        narrow_comparisons(circuit, seed), quantisation=Quantisation(steps * rng.integers(-50, 10, 7), steps)
    )
    return declare_output_format(
        declare_input_formats(circuit, [f"{index}={name}" for index, name in enumerate(types)]), "ap_fixed<30,20>"
    )


def make_popcount_circuit(bit_count):
    """Make a circuit whose score is the number of its `bit_count` one-bit inputs that are set."""
    indices = np.arange(bit_count)
    ones = np.ones(bit_count, int)
    return Circuit((bit_count,), 1, indices, ones, [], [], indices, ones, 0, np.arange(bit_count + 1), 0)


def narrow_comparisons(circuit, seed=0):
    """Return `circuit` with comparisons that read only the low bits of their inputs. Some are always false."""
    widths = np.random.default_rng(seed).integers(1, circuit.input_bits + 1, circuit.comparison_count)
    thresholds = np.minimum(circuit.compare_threshold % (2**widths + 2), 2**circuit.input_bits)
    return replace(circuit, compare_bits=widths, compare_threshold=thresholds)


def make_small_circuit(comparisons=(), gates=(), terms=(), output_table=(7,)):
    """Make a circuit of two 4-bit inputs from pairs of (input, threshold), (pins, table) and (node, weight)."""
    return Circuit(
        input_shape=(2,),
        input_bits=4,
        compare_input=[input_index for input_index, _ in comparisons],
        compare_threshold=[threshold for _, threshold in comparisons],
        gate_inputs=[[*pins, *[UNUSED] * (MAX_FAN_IN - len(pins))] for pins, _ in gates],
        gate_table=[table for _, table in gates],
        sum_nodes=[node for node, _ in terms],
        sum_weights=[weight for _, weight in terms],
        sum_shift=0,
        output_table=output_table,
        fraction_bits=0,
    )


def make_edge_case_circuits():
    """Make the smallest circuit of each kind, by name."""
    low_bits = make_small_circuit(
        [(0, 2), (0, 2), (1, 3), (1, 4)], [((1, 2), 0b1110)], [(0, 1), (4, 2), (3, 4)], range(8)
    )
    return {
        "empty": make_small_circuit(),
        "constant": make_small_circuit([], [((), 1)], [(0, 2)], (0, 1, -5)),
        "constant-comparisons": make_small_circuit([(0, 0), (1, 16)], [], [(0, 1), (1, 2)], (0, 1, 2, 3)),
        "no-sum": make_small_circuit([(0, 3), (1, 9)], [((0, 1), 0b0110)]),
        "one-comparison": make_small_circuit([(1, 8)], [], [(0, 1)], (0, 1)),
        "one-gate": make_small_circuit([(0, 3), (1, 9)], [((0, 1), 0b0010)], [(2, 1)], (-3, 4)),
        "low-bits": replace(low_bits, compare_bits=[2, 4, 3, 2]),
        "saturating": make_small_circuit([(0, 3), (1, 9)], [], [(0, 1), (1, 5)], (0, 10, 20)),
    }


def make_random_inputs(circuit, event_count, seed=0):
    """Make `event_count` events of unsigned inputs for `circuit`, many of them equal to a threshold or one below."""
    rng = np.random.default_rng(seed)
    max_value = 2**circuit.input_bits - 1
    x = rng.integers(0, max_value + 1, (event_count, circuit.input_count))
    if circuit.comparison_count:
        indices = rng.integers(0, circuit.comparison_count, (event_count, max(1, circuit.input_count // 2)))
        near_threshold = circuit.compare_threshold[indices] - rng.integers(0, 2, indices.shape)
        x[np.arange(event_count)[:, None], circuit.compare_input[indices]] = near_threshold.clip(0, max_value)
    return x.astype(np.uint16).reshape(event_count, *circuit.input_shape)


def compute_reference_codes(circuit, x):
    """Compute the codes of `circuit` for the unsigned inputs `x`, node by node, as `CircuitStructure` defines them."""
    x = np.asarray(x).reshape(len(x), circuit.input_count).astype(np.int64)
    comparisons = x[:, circuit.compare_input] % 2**circuit.compare_widths >= circuit.compare_threshold
    node_values = list(comparisons.T.astype(np.uint64))
    for sources, table in zip(circuit.gate_inputs, circuit.gate_table, strict=True):
        row = np.zeros(len(x), np.uint64)
        for pin, source in enumerate(sources):
            if source != UNUSED:
                row += node_values[source] << pin
        node_values.append((table >> row) & 1)
    counts = np.zeros((len(x), circuit.sum_count), np.int64)
    for term, (node, weight) in enumerate(zip(circuit.sum_nodes, circuit.sum_weights, strict=True)):
        sum_index = 0 if circuit.sum_indices is None else circuit.sum_indices[term]
        counts[:, sum_index] += int(weight) * node_values[node].astype(np.int64)
    codes = circuit.output_table[np.minimum(counts >> circuit.sum_shift, len(circuit.output_table) - 1)]
    if circuit.next_layer:
        return compute_reference_codes(circuit.next_layer, codes)
    return codes[:, 0] if circuit.sum_count == 1 else codes

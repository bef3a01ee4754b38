"""Test vectors: corner-case events for a circuit, and the packing of values into port words."""

from collections import deque
from collections.abc import Mapping, Sequence

import numpy as np

from tymbal.circuit import Circuit
from tymbal.circuit.formats import compute_resolutions
from tymbal.core.arrays import Array
from tymbal.core.seeds import create_generator
from tymbal.hardware.design import Port, validate_vector_size
from tymbal.hardware.lower import compute_score_format
from tymbal.hardware.ports import list_data_ports, list_stream_ports
from tymbal.hardware.settings import FirmwareOptions

type PortVectors = Mapping[Port, Sequence[int]]
"""The value of each port in each clock cycle."""

_RANDOM_EVENT_COUNT = 128
_THRESHOLD_PAIR_COUNT = 512
_MASKED_EVENT_COUNT = 128
_IDLE_CYCLES = (3, 5, 6)
_BACK_PRESSURE_CYCLE_COUNT = 128


def generate_test_events(circuit: Circuit, events: Array, seed: int) -> Array:
    """Return `events`, of shape (N, input_count), followed by corner cases for `circuit` that are drawn with `seed`.

    The corner cases are all zeros, all maxima, random events, and each threshold followed by the value below it. The
    random events have an increasing fraction of non-zero inputs, so they span the count's range. In a large circuit,
    one pair of events tests thresholds of several inputs.
    """
    generator = create_generator(seed, "vectors")
    max_value = (1 << circuit.input_bits) - 1
    order = np.argsort(circuit.compare_input, kind="stable")
    inputs, thresholds = circuit.compare_input[order], circuit.compare_threshold[order]
    pair_count = min(len(inputs), max(_THRESHOLD_PAIR_COUNT, int(np.bincount(inputs).max(initial=0))))
    validate_vector_size(
        len(events) + _RANDOM_EVENT_COUNT + 2 * pair_count, circuit.input_count * circuit.input_bits, "the vectors"
    )
    shape = (_RANDOM_EVENT_COUNT, circuit.input_count)
    near_threshold = generator.choice(np.append(thresholds, max_value), shape) + generator.integers(-1, 2, shape)
    values = np.where(
        generator.random(shape) < 0.8, near_threshold.clip(0, max_value), generator.integers(max_value + 1, size=shape)
    )
    random_events = values * (generator.random(shape) < np.linspace(0, 1, _RANDOM_EVENT_COUNT)[:, None] ** 2)
    extreme_events = np.repeat([[0], [max_value]], circuit.input_count, axis=1)
    base_events = np.concatenate([events, extreme_events, random_events]).astype(np.uint16)
    threshold_events = np.repeat(base_events[generator.integers(len(base_events), size=pair_count)], 2, axis=0)
    rows = 2 * (np.arange(len(inputs)) % max(pair_count, 1))
    threshold_events[rows, inputs] = thresholds.clip(0, max_value)
    threshold_events[rows + 1, inputs] = (thresholds - 1).clip(0, max_value)
    return np.concatenate([base_events, threshold_events])


def generate_test_codes(circuit: Circuit, events: Array | None, seed: int) -> Array:
    """Return the firmware's input codes of `events`, if any, and of corner cases for `circuit` drawn with `seed`.

    Input formats add their extreme codes, and random codes of their whole range.
    """
    no_events = np.empty((0, circuit.input_count), np.uint16)
    event_codes = no_events if events is None else circuit.compute_input_codes(events)
    if not (circuit.input_formats and circuit.quantisation):
        return generate_test_events(circuit, event_codes, seed)
    validate_vector_size(len(event_codes), circuit.port_bits, "the vectors")
    generator = create_generator(seed, "codes")
    counts = generate_test_events(circuit, no_events, seed)
    values = circuit.quantisation.offset + circuit.quantisation.step * (counts + generator.random(counts.shape))
    extreme_codes = np.array([(entry.min_code, entry.max_code) for entry in circuit.input_formats]).T
    random_codes = generator.integers(
        extreme_codes[0], extreme_codes[1], (_RANDOM_EVENT_COUNT, circuit.input_count), endpoint=True
    )
    return np.concatenate([event_codes, circuit.compute_input_codes(values), extreme_codes, random_codes])


def pack_words(codes: Array, widths: Sequence[int]) -> list[int]:
    """Pack each row of the integer `codes` into one word. Column i takes `widths[i]` bits, from bit 0 upwards."""
    columns = np.repeat(np.arange(len(widths)), widths)
    shifts = (np.arange(len(columns)) - (np.cumsum(widths) - widths)[columns]).astype(codes.dtype)
    words = []
    for start in range(0, len(codes), 256):
        bits = (codes[start : start + 256, columns] >> shifts & 1).astype(np.uint8)
        words += [int.from_bytes(row.tobytes(), "little") for row in np.packbits(bits, axis=1, bitorder="little")]
    return words


def build_event_vectors(
    circuit: Circuit, events: Array, options: FirmwareOptions, seed: int
) -> tuple[PortVectors, PortVectors]:
    """Build one word per event for each data port of `circuit` with `options`, from the input codes `events`.

    With a mask, the events are unmasked. Some are then repeated under masks, from empty to full, drawn with `seed`.
    """
    unmasked_events = events
    # A circuit with input formats takes real values; `circuit.raw` takes integer codes.
    model, masked_codes = (circuit, 0) if circuit.input_formats else (circuit.raw, circuit.masked_counts)
    input_words = []
    if options.input_mask:
        generator = create_generator(seed, "masks")
        masked_fractions = np.linspace(0, 1, _MASKED_EVENT_COUNT)[:, None] ** 2
        masks = generator.random((_MASKED_EVENT_COUNT, circuit.input_count)) < masked_fractions
        masks = np.concatenate([np.zeros(events.shape, np.uint8), masks])
        unmasked_events = np.concatenate([events, generator.choice(events, _MASKED_EVENT_COUNT)])
        events = np.where(masks, masked_codes, unmasked_events)
        input_words = [pack_words(masks, [1] * circuit.input_count)]
    input_words.insert(0, pack_words(unmasked_events, [input_format.bits for input_format in circuit.port_formats]))
    if circuit.input_formats:
        events = events * compute_resolutions(circuit.input_formats)
    codes = model.codes(events).reshape(len(events), -1)
    output_words = [pack_words(codes, [compute_score_format(circuit).bits] * circuit.output_count)]
    if options.argmax:
        output_words.append(model.compute_argmax(events).tolist())
    input_ports, output_ports = list_data_ports(circuit, options)
    return dict(zip(input_ports, input_words, strict=True)), dict(zip(output_ports, output_words, strict=True))


def _schedule_events(event_count: int) -> tuple[list[int], list[int]]:
    """Return each cycle's valid flag and event index: `event_count` events, then repeats mixed with idle cycles."""
    repeated_indices = [cycle % event_count for cycle in range(max(_IDLE_CYCLES) + 2)]
    valid = [1] * event_count + [int(cycle not in _IDLE_CYCLES) for cycle in range(len(repeated_indices))]
    return valid, [*range(event_count), *repeated_indices]


def _select_words(vectors: PortVectors, indices: Sequence[int]) -> dict[Port, list[int]]:
    """Return the words at `indices` of each port in `vectors`."""
    return {port: [words[index] for index in indices] for port, words in vectors.items()}


def build_valid_vectors(inputs: PortVectors, outputs: PortVectors) -> tuple[PortVectors, PortVectors]:
    """Build the vectors of a pipeline with valid flags, from `inputs` and `outputs` with one word per event."""
    valid, indices = _schedule_events(len(next(iter(inputs.values()))))
    return (
        {Port("in_valid", 1): valid, **_select_words(inputs, indices)},
        {Port("out_valid", 1): valid, **_select_words(outputs, indices)},
    )


def build_axi_vectors(
    inputs: PortVectors, outputs: PortVectors, latency_cycles: int, seed: int
) -> tuple[PortVectors, PortVectors]:
    """Build the vectors of an AXI4-Stream design of `latency_cycles`, from `inputs` and `outputs` per event.

    The cycles of `build_valid_vectors` come first, with no stall. Cycles with gaps and back-pressure, drawn with
    `seed`, follow. Their expected outputs are from a model of the pipeline and its skid buffer.
    """
    score_bits = next(iter(outputs)).bits
    results = [score | sum(argmax) << score_bits for score, *argmax in zip(*outputs.values(), strict=True)]
    valid, indices = _schedule_events(len(results))
    generator = create_generator(seed, "back-pressure")
    idle_cycles = [0] * (latency_cycles + 2)
    random_valid, random_ready = (
        (generator.random((2, _BACK_PRESSURE_CYCLE_COUNT)) < [[0.8], [0.6]]).astype(int).tolist()
    )
    ready = [1] * (len(valid) + len(idle_cycles)) + random_ready + [1] * len(idle_cycles)
    valid += [*idle_cycles, *random_valid, *idle_cycles]
    indices += generator.integers(len(results), size=len(valid) - len(indices)).tolist()

    pipeline: deque[int | None] = deque([None] * latency_cycles)
    buffered_word = None
    expected_rows = []
    for is_valid, index, is_ready in zip(valid, indices, ready, strict=True):
        output_word = pipeline[0] if buffered_word is None else buffered_word
        expected_rows.append((int(output_word is not None), output_word or 0, int(buffered_word is None)))
        if buffered_word is None:
            pipeline.popleft()
            pipeline.append(results[index] if is_valid else None)
        buffered_word = None if is_ready else output_word
    expected_rows = expected_rows[latency_cycles:] + [(0, 0, 1)] * latency_cycles
    input_ports, output_ports = list_stream_ports(tuple(inputs), tuple(outputs))
    return (
        dict(zip(input_ports, [valid, *_select_words(inputs, indices).values(), ready], strict=True)),
        dict(zip(output_ports, zip(*expected_rows, strict=True), strict=True)),
    )

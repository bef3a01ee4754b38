"""Exports a circuit to a design directory, in any of the registered languages."""

import filecmp
import hashlib
import json
import pkgutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tymbal.circuit import Circuit
from tymbal.circuit.formats import fit_common_format
from tymbal.core.arrays import Array
from tymbal.core.errors import require
from tymbal.hardware.design import (
    CIRCUIT_FILE,
    DESIGN_FILE,
    ROUTING_DIRECTORY,
    VENDOR_DIRECTORY,
    HardwareDesign,
    convert_to_identifier,
    load_design,
)
from tymbal.hardware.emit.directory import INPUTS_FILE, README_FILE, list_exported_files, write_design_directory
from tymbal.hardware.emit.printers import PipelinedModule
from tymbal.hardware.emit.vectors import (
    build_axi_vectors,
    build_event_vectors,
    build_valid_vectors,
    generate_test_codes,
)
from tymbal.hardware.emitters import EMITTERS
from tymbal.hardware.families import ECP5
from tymbal.hardware.lower import compute_score_format, count_argmax_bits, lower_circuit
from tymbal.hardware.netlist.pipeline import split_into_stages
from tymbal.hardware.ports import list_data_ports
from tymbal.hardware.rendering import render_template
from tymbal.hardware.settings import DEFAULT_OPTIONS, DEFAULT_TARGET, FirmwareOptions, FpgaTarget


def is_replaced_by_export(path: Path, directory: Path) -> bool:
    """Return whether `path` is an output of the previous export to `directory`, or has a name that exports reserve."""
    names = {*list_exported_files(directory), CIRCUIT_FILE, DESIGN_FILE, INPUTS_FILE, README_FILE}
    return any(path.resolve() == (directory / name).resolve() for name in names)


def _emit_sources(module: PipelinedModule, languages: Sequence[str]) -> dict[str, str]:
    """Return the text of `module` by relative path, for each of `languages` that has a netlist printer."""
    return {
        f"{language}/{emitter.source_name.format(top=module.top)}": pkgutil.resolve_name(emitter.netlist_printer)(
            module
        )
        for language, emitter in EMITTERS.items()
        if language in languages and emitter.netlist_printer
    }


def _describe_inputs(circuit: Circuit) -> list[dict[str, Any]]:
    """Return a dictionary per input of `circuit`: its column name, and its type or its offset and step, if set."""
    fields: dict[str, Sequence[Any]] = {"column": circuit.columns} if circuit.columns else {}
    if circuit.input_formats:
        fields["type"] = list(map(str, circuit.input_formats))
    elif circuit.quantisation:
        fields |= {"offset": circuit.quantisation.offset.tolist(), "step": circuit.quantisation.step.tolist()}
    return [dict(zip(fields, values, strict=True)) for values in zip(*fields.values(), strict=True)]


def _serialize_circuit(circuit: Circuit) -> bytes:
    """Return the content of the file of `circuit`."""
    with tempfile.TemporaryDirectory(prefix="tymbal-") as temporary_directory:
        circuit.save(Path(temporary_directory) / CIRCUIT_FILE)
        return (Path(temporary_directory) / CIRCUIT_FILE).read_bytes()


def _list_header_lines(circuit: Circuit, digest: str) -> tuple[str, ...]:
    """List the comments that identify `circuit` in its sources: its `digest`, and the bits of named or typed inputs."""
    lines = [f"Model SHA-256: {digest}"]
    start = 0
    for index, input_format in enumerate(circuit.port_formats if circuit.columns or circuit.input_formats else ()):
        name = f" {json.dumps(circuit.columns[index])}" if circuit.columns else ""
        lines.append(f"Input {index}{name}: {input_format} in bits {start + input_format.bits - 1} to {start} of x")
        start += input_format.bits
    return tuple(lines)


def _require_compatible_export(
    directory: Path, staging: Path, design: HardwareDesign, retained_languages: list[str]
) -> None:
    """Raise `InputError` unless the `retained_languages` and the vendor run in `directory` match the new `design`."""
    previous_design = load_design(directory)
    equal_files, _, _ = filecmp.cmpfiles(directory, staging, [CIRCUIT_FILE, "vectors/inputs.hex"], shallow=False)
    is_same_design = CIRCUIT_FILE in equal_files and all(
        getattr(previous_design, name) == getattr(design, name)
        for name in ("top", "target", "latency_cycles", "options")
    )
    require(
        is_same_design or not (directory / VENDOR_DIRECTORY).exists(),
        f"{directory}: holds a Vitis run of another model, name, clock or options. "
        f"Use a new directory, or remove {directory / VENDOR_DIRECTORY}.",
    )
    require(
        is_same_design or not any((directory / ROUTING_DIRECTORY).glob("*.bit")),
        f"{directory}: holds a bitstream of another model, name, clock or options. "
        f"Use a new directory, or remove {directory / ROUTING_DIRECTORY}.",
    )
    require(
        not retained_languages or (is_same_design and "vectors/inputs.hex" in equal_files),
        f"{directory}: holds {', '.join(retained_languages)} for another model, name, clock, options, seed or events. "
        f"Use a new directory, or re-export those languages with --to {' --to '.join(retained_languages)}.",
    )


def export_circuit(
    circuit: Circuit,
    directory: str | Path,
    languages: Sequence[str] = ("verilog",),
    name: str = "tymbal",
    target: FpgaTarget = DEFAULT_TARGET,
    events: Array | None = None,
    seed: int = 0,
    options: FirmwareOptions = DEFAULT_OPTIONS,
) -> HardwareDesign:
    """Write `circuit` to `directory` in each of `languages`, with test benches, build scripts and vectors.

    The top module is named after `name`, and pipelined for `target`. The vectors are `events`, of shape
    (N, *input_shape), followed by corner cases that are drawn with `seed`. `options` selects the optional logic.
    """
    require(set(languages) <= set(EMITTERS), f"cannot export to {languages!r}. The languages are {list(EMITTERS)}.")
    directory = Path(directory)
    top = convert_to_identifier(name)
    require(
        not (options.is_stream and "hls" in languages),
        "--interface axi-stream is for Verilog and VHDL. Export HLS separately, without --interface.",
    )
    require(
        "hls" not in languages or target.family is not ECP5, f"{target.part}: Vitis HLS builds only for AMD's parts."
    )
    data_ports = list_data_ports(circuit, options)
    test_events = generate_test_codes(circuit, events, seed)
    netlist = lower_circuit(circuit, options).netlist
    stages = split_into_stages(netlist, target.levels_per_stage)
    event_vectors = build_event_vectors(circuit, test_events, options, seed)
    inputs, outputs = build_valid_vectors(*event_vectors)
    unstalled_cycle_count = len(next(iter(inputs.values())))
    if options.is_stream:
        inputs, outputs = build_axi_vectors(*event_vectors, len(stages), seed)

    # Without design.json the previous export was killed, and its files cannot be checked against this one.
    previous_files = list_exported_files(directory) if (directory / DESIGN_FILE).exists() else set()
    other_languages = EMITTERS.keys() - set(languages)
    retained_files = [file for file in previous_files if Path(file).parts[0] in other_languages]
    retained_languages = sorted({Path(file).parts[0] for file in retained_files})
    all_languages = [*languages, *retained_languages]
    design = HardwareDesign(
        top=top,
        sources=(f"verilog/{top}.v",) if "verilog" in all_languages else (),
        inputs=tuple(inputs),
        outputs=tuple(outputs),
        latency_cycles=len(stages),
        target=target,
        valid=next(iter(outputs)).name,
        hls_top=top if "hls" in all_languages else None,
        options=options,
    )
    circuit_bytes = _serialize_circuit(circuit)
    digest = hashlib.sha256(circuit_bytes).hexdigest()
    variables: dict[str, Any] = {
        "circuit": circuit,
        "score": compute_score_format(circuit),
        "options": options,
        "argmax_bits": count_argmax_bits(circuit),
        "digest": digest,
        "input_type": "int32_t" if circuit.input_formats else "uint16_t",
        "common_format": fit_common_format(circuit.port_formats),
        "unstalled_cycles": unstalled_cycle_count,
    }
    module = PipelinedModule(
        netlist,
        stages,
        top,
        *data_ports,
        options=options,
        header_lines=_list_header_lines(circuit, digest),
        value_formats=circuit.port_formats,
        output_count=circuit.output_count,
    )
    files = _emit_sources(module, languages)
    files[README_FILE] = render_template(
        README_FILE, design=design, languages=all_languages, emitters=EMITTERS, **variables
    )
    if input_descriptions := _describe_inputs(circuit):
        files[INPUTS_FILE] = json.dumps(input_descriptions, indent=1) + "\n"
    with write_design_directory(
        directory, design, (inputs, outputs), files, languages, retained_files, **variables
    ) as staging:
        (staging / CIRCUIT_FILE).write_bytes(circuit_bytes)
        if (directory / DESIGN_FILE).exists():
            _require_compatible_export(directory, staging, design, retained_languages)
    return design

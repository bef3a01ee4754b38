"""Writes a design's sources to a directory, with their vectors, test benches and build scripts."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tymbal.circuit import load
from tymbal.core.atomic import read_owned_files, write_directory_atomically
from tymbal.core.errors import require
from tymbal.hardware.design import (
    CIRCUIT_FILE,
    CONSTRAINTS_DIRECTORY,
    DESIGN_FILE,
    HardwareDesign,
    load_design,
    validate_vector_size,
    write_vectors,
)
from tymbal.hardware.emit.vectors import PortVectors
from tymbal.hardware.emitters import EMITTERS
from tymbal.hardware.families import ECP5
from tymbal.hardware.rendering import render_template
from tymbal.hardware.settings import DEFAULT_TARGET, FpgaTarget

README_FILE = "README.md"
INPUTS_FILE = "inputs.json"


def list_exported_files(directory: Path) -> set[str]:
    """List the relative paths of the files that the previous export wrote in `directory`.

    The first release wrote no manifest. Its files are then derived from design.json and from the circuit.
    """
    if (owned_files := read_owned_files(directory, DESIGN_FILE)) is not None:
        return owned_files
    if not (directory / DESIGN_FILE).exists():
        return set()
    design = load_design(directory)
    names = {DESIGN_FILE, "vectors/inputs.hex", "vectors/outputs.hex"}
    # Only circuits and networks have a valid flag, and only their exports have a README.
    if design.valid:
        names |= {README_FILE, CIRCUIT_FILE}
    if design.valid and (directory / CIRCUIT_FILE).exists():
        circuit = load(directory / CIRCUIT_FILE)
        names |= {INPUTS_FILE} if circuit.columns or circuit.quantisation else set()
    for language, emitter in EMITTERS.items():
        paths = [f"{language}/{name.format(top=design.top)}" for name in (emitter.source_name, *emitter.templates)]
        if (directory / paths[0]).exists():
            names.update(paths)
    return {name for name in names if (directory / name).is_file()}


@contextmanager
def write_design_directory(
    directory: str | Path,
    design: HardwareDesign,
    vectors: tuple[PortVectors, PortVectors],
    files: Mapping[str, str],
    languages: Sequence[str] = ("verilog",),
    retained_files: Collection[str] = (),
    **variables: Any,
) -> Iterator[Path]:
    """Yield a complete staging directory for `design`, which moves to `directory` when the block ends without error.

    It holds the input and output `vectors`, the texts in `files` by relative path, and the templates of `languages`,
    rendered with `variables`, and the RTL's constraints. Of the previous export, only `retained_files` are kept.
    """
    inputs, outputs = vectors
    cycle_count = len(inputs[design.inputs[0]])
    validate_vector_size(cycle_count, max(sum(port.bits for port in ports) for ports in vectors), design.top)
    variables |= {"top": design.top, "design": design, "cycles": cycle_count, "cosimulate": True}
    rendered_files = {
        f"{language}/{name.format(top=design.top)}": render_template(template, language=language, **variables)
        for language in languages
        for name, template in EMITTERS[language].templates.items()
    }
    if design.sources or "vhdl" in {*languages, *(Path(name).parts[0] for name in retained_files)}:
        suffix = "lpf" if design.target.family is ECP5 else "xdc"
        rendered_files[f"{CONSTRAINTS_DIRECTORY}/{design.top}.{suffix}"] = render_template(
            f"constraints.{suffix}", design=design
        )
    previous_files = list_exported_files(Path(directory))
    with write_directory_atomically(directory, DESIGN_FILE, previous_files, retained_files) as staging:
        for name, text in {**files, **rendered_files}.items():
            (staging / name).parent.mkdir(exist_ok=True)
            (staging / name).write_text(text)
            if name.endswith(".sh"):
                (staging / name).chmod(0o755)
        write_vectors(staging, "inputs", inputs)
        write_vectors(staging, "outputs", outputs)
        design.save(staging)
        yield staging


def export_verilog(
    text: str,
    directory: str | Path,
    top: str,
    inputs: PortVectors,
    outputs: PortVectors,
    latency_cycles: int,
    target: FpgaTarget = DEFAULT_TARGET,
) -> HardwareDesign:
    """Write the Verilog `text`, whose module `top` has the ports `clk` and `rst`, to `directory` for `target`.

    `inputs` and `outputs` give each other port's value in each cycle. Output t is the port's value in cycle
    `t + latency_cycles`, before that cycle's rising edge.
    """
    lengths = {len(values) for values in (*inputs.values(), *outputs.values())}
    require(
        len(lengths) == 1 and min(lengths),
        f"{top}: its ports have {sorted(lengths)} vectors. All ports need the same vector count.",
    )
    design = HardwareDesign(top, (f"verilog/{top}.v",), tuple(inputs), tuple(outputs), latency_cycles, target)
    with write_design_directory(directory, design, (inputs, outputs), {design.sources[0]: text}):
        return design

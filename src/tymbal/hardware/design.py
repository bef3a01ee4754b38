"""The design directory, which is the only input of simulation, proof, Yosys and Vitis.

design.json          the description, a `HardwareDesign`
verilog/ hls/ ...    sources, a test bench and a build script for each language
vectors/inputs.hex   one line per clock cycle, one hexadecimal word per port
vectors/outputs.hex  line i is expected `latency_cycles` after input line i
circuit.tymbal       for a circuit: the reference of the equivalence proof
constraints/         the clock constraint for the RTL
vitis/ nextpnr/      a run of those tools, if `tymbal synth` kept one
.tymbal-files.json   the manifest: the files that the next export may replace or delete
"""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from tymbal.core.errors import InputError, require, require_file, translate_read_errors
from tymbal.hardware.settings import DEFAULT_OPTIONS, FirmwareOptions, FpgaTarget

DESIGN_FILE = "design.json"
CIRCUIT_FILE = "circuit.tymbal"
VENDOR_DIRECTORY = "vitis"
ROUTING_DIRECTORY = "nextpnr"
CONSTRAINTS_DIRECTORY = "constraints"
MAX_PORT_BITS = 2**18
MAX_VECTOR_BITS = 2**29
"""The limit on cycles times input bits. Simulation needs a few bytes for each."""
_FORMAT_VERSION = 2
"""Format 2 adds `options`."""


def convert_to_identifier(name: str) -> str:
    """Convert `name` to an identifier that is valid, and not a keyword, in Verilog, VHDL, C, Tcl and a shell."""
    words = re.findall(r"[A-Za-z0-9]+", name[:60])
    return "_".join(words if words[:1] == ["tymbal"] else ["tymbal", *words])


def _require_identifier(name: str) -> None:
    require(
        re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII),
        f"{name!r} is not a Verilog identifier. Use letters, digits and _.",
    )


def validate_vector_size(cycle_count: int, bit_count: int, source: object) -> None:
    """Raise an `InputError` that names `source` if `cycle_count` vectors of `bit_count` bits exceed the limit."""
    require(
        cycle_count * bit_count <= MAX_VECTOR_BITS,
        f"{source}: {cycle_count:,} cycles of {bit_count:,} bits exceed the limit of {MAX_VECTOR_BITS:,} bits. "
        "Use fewer events.",
    )


@dataclass(frozen=True)
class Port:
    """The name and width of an input or output port."""

    name: str
    bits: int

    def __post_init__(self) -> None:
        _require_identifier(self.name)
        require(
            isinstance(self.bits, int) and 1 <= self.bits <= MAX_PORT_BITS,
            f"port {self.name} has {self.bits!r} bits. Use 1 to {MAX_PORT_BITS:,}, summed over all its values.",
        )


@dataclass(frozen=True)
class HardwareDesign:
    """A synchronous design with one clock, `clk`, which accepts new inputs in every cycle."""

    top: str
    sources: tuple[str, ...]
    """Verilog files, relative to the design directory."""
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    latency_cycles: int
    target: FpgaTarget
    interval: int = 1
    reset: str | None = "rst"
    """An active-high input that stays low in simulation, where registers start at their initial value or 0."""
    valid: str | None = None
    """An output port. In cycles where it is expected low, the other outputs are not compared."""
    hls_top: str | None = None
    """The top function of the Vitis HLS project in hls/, if there is one."""
    options: FirmwareOptions = DEFAULT_OPTIONS

    def __post_init__(self) -> None:
        for name in (self.top, *filter(None, (self.reset, self.hls_top))):
            _require_identifier(name)
        require(self.inputs and self.outputs, f"{self.top} has no inputs or no outputs.")
        require(
            isinstance(self.latency_cycles, int) and self.latency_cycles >= 0 and self.interval == 1,
            f"{self.top} has a latency of {self.latency_cycles!r} and an interval of {self.interval!r}.",
        )

    def save(self, directory: Path) -> None:
        """Write design.json in `directory`."""
        (directory / DESIGN_FILE).write_text(json.dumps({"format": _FORMAT_VERSION, **asdict(self)}, indent=1) + "\n")


def load_design(directory: str | Path) -> HardwareDesign:
    """Read and validate design.json in `directory`."""
    path = Path(directory) / DESIGN_FILE
    require(path.is_file(), f"{directory}: has no {DESIGN_FILE}. Pass an output directory of `tymbal export`.")
    with translate_read_errors(path, "a design description"):
        fields = json.loads(path.read_text())
        require(fields.pop("format") <= _FORMAT_VERSION, f"{path}: is from a later release. Upgrade tymbal.")
        try:
            fields |= {key: tuple(Port(**port) for port in fields[key]) for key in ("inputs", "outputs")}
            fields |= {"sources": tuple(map(str, fields["sources"])), "target": FpgaTarget(**fields["target"])}
            return HardwareDesign(**fields | {"options": FirmwareOptions(**fields.get("options", {}))})
        except InputError as error:
            raise InputError(f"{path}: is not a valid design: {error} Export to a new directory.") from error


def write_vectors(directory: Path, direction: str, values: Mapping[Port, Iterable[int]]) -> None:
    """Write each port's `values`, one per cycle, in `directory`. `direction` is `inputs` or `outputs`.

    A negative value is stored in two's complement.
    """
    columns = [
        [f"{int(value) % (1 << port.bits):0{(port.bits + 3) // 4}x}" for value in column]
        for port, column in values.items()
    ]
    (directory / "vectors").mkdir(exist_ok=True)
    (directory / "vectors" / f"{direction}.hex").write_text(
        "".join(" ".join(row) + "\n" for row in zip(*columns, strict=True))
    )


def read_vectors(directory: Path, direction: str, ports: tuple[Port, ...]) -> dict[Port, list[int]]:
    """Read the unsigned value of each of `ports` in each cycle from the `direction` file in `directory`."""
    path = require_file(directory / "vectors" / f"{direction}.hex")
    with translate_read_errors(path, "test vectors"):
        columns = zip(*filter(None, map(str.split, path.read_text().splitlines())), strict=True)
        values = {port: [int(word, 16) for word in column] for port, column in zip(ports, columns, strict=True)}
    require(
        all(0 <= word < 1 << port.bits for port, words in values.items() for word in words),
        f"{path}: has a word too wide for its port. Export the design again.",
    )
    return values

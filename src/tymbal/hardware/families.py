"""The FPGA families: their part names, their Yosys flow, and the delays that the pipeline allows for."""

import re
from dataclasses import dataclass

from tymbal.core.errors import InputError


@dataclass(frozen=True)
class FpgaFamily:
    """One family of FPGAs."""

    name: str
    description: str
    part_pattern: str
    example_part: str
    synthesis_command: str | None
    """None if Yosys cannot map for the family."""
    # Yosys's 7-series model: a register takes 0.303 ns, the slowest LUT pin 0.642 ns, and a net is allowed 0.3 ns.
    # It has no model of the later AMD families, which are faster.
    register_delay_ns: float = 0.303
    level_delay_ns: float = 0.942


_XILINX_COMMAND = "synth_xilinx -family {} -flatten -noiopad -nowidelut"
SERIES_7 = FpgaFamily(
    "xc7", "7 series", r"x[caq]7(a|k|s|v[xh]?|z)\d{1,4}(\D.*)?", "xc7vx690tffg1927-2", _XILINX_COMMAND.format("xc7")
)
ECP5 = FpgaFamily(
    "ecp5",
    "ECP5",
    r"lfe5(?P<variant>u|um|um5g)-(?P<size>12|25|45|85)f-(?P<speed>[678])(?P<package>bg256|bg381|bg554|bg756|mg285|tg144)[ci]?",
    "LFE5UM5G-85F-8BG381C",
    "synth_ecp5",
    # From routed designs on the example part. A six-input function is up to four LUT4s and two multiplexers.
    register_delay_ns=1.2,
    level_delay_ns=1.35,
)
FAMILIES = (
    SERIES_7,
    FpgaFamily(
        "xcu", "UltraScale", r"x[cq]r?[kv]u\d{3}([^\dp].*)?", "xcku115-flvb2104-2-i", _XILINX_COMMAND.format("xcu")
    ),
    FpgaFamily(
        "xcup",
        "UltraScale+",
        r"x[caq]([aksv]u\d{1,3}p|zu\d{1,2}[a-z]|u\d{2,3}|k2[46]).*",
        "xcvu13p-flga2577-2-e",
        _XILINX_COMMAND.format("xcup"),
    ),
    FpgaFamily("versal", "Versal", r"x[caq]2?v([cehmpr]\d{4}|[78]0).*", "xcvc1902-vsva2197-2MP-e-S", None),
    ECP5,
)


def find_family(part: str) -> FpgaFamily:
    """Find the family of `part`, in any letter case. An unknown part raises `InputError`."""
    for family in FAMILIES:
        if re.fullmatch(family.part_pattern, part.lower()):
            return family
    examples = ", ".join(f"{family.example_part} ({family.description})" for family in FAMILIES)
    raise InputError(f"part {part!r} is of no known FPGA family. Give a full part name, such as {examples}.")

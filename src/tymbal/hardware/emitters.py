"""The registry of export languages. It holds only data, so that the command line can list them without NumPy."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Emitter:
    """The files of one language's subdirectory. `{top}` in a file name is replaced by the design's top name."""

    source_name: str
    """The file that holds the model."""
    templates: dict[str, str]
    """The template of each rendered file, by file name."""
    requirements: str
    """What `build.sh` needs, for the design's README."""
    netlist_printer: str | None = None
    """`module:function` that converts a `PipelinedModule` to the source text. If None, `templates` has the source."""


_C_TEMPLATES = {"{top}.c": "model.c", "{top}.h": "model.h"}

EMITTERS = {
    "verilog": Emitter(
        source_name="{top}.v",
        templates={"testbench.v": "testbench.v", "build.sh": "verilog.sh"},
        requirements="Verilator 5, or Icarus with the argument `icarus`",
        netlist_printer="tymbal.hardware.emit.printers:emit_verilog",
    ),
    "vhdl": Emitter(
        source_name="{top}.vhd",
        templates={"testbench.vhd": "testbench.vhd", "build.sh": "vhdl.sh"},
        requirements="GHDL",
        netlist_printer="tymbal.hardware.emit.printers:emit_vhdl",
    ),
    "hls": Emitter(
        source_name="{top}.cpp",
        templates={
            "{top}.h": "hls.h",
            "testbench.cpp": "testbench.c",
            "build_prj.tcl": "build_prj.tcl",
            "build_opt.tcl": "build_opt.tcl",
            "build.sh": "hls.sh",
        },
        requirements="Vitis HLS, which places its own registers, so its latency can differ",
        netlist_printer="tymbal.hardware.emit.printers:emit_hls",
    ),
    # C needs no netlist: it is fastest on the circuit's own arrays.
    "c": Emitter(
        source_name="{top}.c",
        templates={**_C_TEMPLATES, "testbench.c": "testbench.c", "build.sh": "c.sh"},
        requirements="A C99 compiler",
    ),
    "cmssw": Emitter(
        source_name="{top}.c",
        templates={
            **_C_TEMPLATES,
            "emulator.cpp": "emulator.cpp",
            "testbench.cpp": "testbench.c",
            "build.sh": "cmssw.sh",
        },
        requirements="A C++17 compiler, and `EMULATOR_EXTRAS` set to the directory of hls4mlEmulatorExtras",
    ),
}

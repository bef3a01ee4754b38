"""`tymbal synth`: export a circuit, check the RTL, and measure its cost."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from tymbal.cli.export import (
    ArgmaxOption,
    ClockFrequencyOption,
    ClockOption,
    ClockPeriodOption,
    EventsOption,
    InputFormatOption,
    InputMaskOption,
    InterfaceOption,
    MaxEventsOption,
    MaxLevelsOption,
    NameOption,
    OutputFormatOption,
    PartOption,
    build_target,
)
from tymbal.cli.options import Json, Seed, print_result
from tymbal.cli.resources import format_cost
from tymbal.core.errors import require
from tymbal.hardware.families import ECP5
from tymbal.hardware.settings import DEFAULT_OPTIONS, FirmwareOptions, FpgaTarget, VitisSettings

app = typer.Typer()


class SynthesisTool(StrEnum):
    YOSYS = "yosys"
    NEXTPNR = "nextpnr"
    VITIS = "vitis"


@app.command("synth")
def run_synth(
    model: Annotated[
        Path, typer.Argument(help="A circuit from `tymbal distill`, or a directory from `tymbal export`.")
    ],
    tool: Annotated[
        SynthesisTool,
        typer.Option(
            case_sensitive=False, help="yosys maps; nextpnr also routes, on an ECP5; vitis runs Vitis HLS and Vivado."
        ),
    ] = SynthesisTool.YOSYS,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Keep the design, and any bitstream or Vitis project, in this directory."),
    ] = None,
    events: EventsOption = None,
    max_events: MaxEventsOption = 1000,
    name: NameOption = None,
    clock: ClockOption = None,
    clock_ns: ClockPeriodOption = None,
    clock_mhz: ClockFrequencyOption = None,
    max_levels: MaxLevelsOption = None,
    part: PartOption = None,
    argmax: ArgmaxOption = False,
    input_mask: InputMaskOption = False,
    interface: InterfaceOption = "valid",
    input_formats: InputFormatOption = None,
    output_format: OutputFormatOption = None,
    prove: Annotated[
        bool, typer.Option(help="Prove the RTL equal to the circuit, in addition to simulating it.")
    ] = True,
    image: Annotated[str | None, typer.Option(help="Run Vitis in this container image, through Apptainer.")] = None,
    cosimulate: Annotated[
        bool, typer.Option(help="In Vitis, run the test bench on the RTL that HLS generates.")
    ] = True,
    place_and_route: Annotated[
        bool, typer.Option("--place-and-route", help="In Vivado, also place and route.")
    ] = False,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Check a circuit's RTL against it, and report its cost."""
    from tymbal.operations.firmware import ExportOptions, measure_model_cost

    require(
        tool is SynthesisTool.VITIS or (cosimulate and not image and not place_and_route),
        "--image, --no-cosimulate and --place-and-route need --tool vitis.",
    )
    vitis = VitisSettings(image, not image, cosimulate, place_and_route) if tool is SynthesisTool.VITIS else None
    route = tool is SynthesisTool.NEXTPNR
    default_target = FpgaTarget(part=ECP5.example_part) if route else FpgaTarget()
    target = build_target(clock, clock_ns, clock_mhz, default_target.part if part is None else part, max_levels)
    firmware = FirmwareOptions(argmax, input_mask, interface)
    require(
        not model.is_dir()
        or (
            target == default_target
            and firmware == DEFAULT_OPTIONS
            and not (events or name or output or input_formats or output_format)
        ),
        f"{model}: is exported already. Give the design's options to `tymbal export`, and omit -o.",
    )
    options = ExportOptions(target, events or (), max_events, name, seed, firmware, input_formats or (), output_format)
    cost = measure_model_cost(model, output, options, vitis, prove, route)
    print_result(cost, as_json, format_cost(cost))

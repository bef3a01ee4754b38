"""`tymbal export`: write a circuit as firmware or as C."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Literal

import typer

from tymbal.cli.options import Json, Seed, print_result
from tymbal.core.errors import require
from tymbal.hardware.emitters import EMITTERS
from tymbal.hardware.settings import MAX_EVENT_COUNT, FirmwareOptions, FpgaTarget, parse_clock_period

app = typer.Typer()

EventsOption = Annotated[
    list[Path] | None, typer.Option(help="A file of events to add to the test vectors. May be repeated.")
]
MaxEventsOption = Annotated[int, typer.Option(min=1, max=MAX_EVENT_COUNT, help="How many events of each file to use.")]
NameOption = Annotated[
    str | None, typer.Option(help="The top module is tymbal_NAME. By default, the model's file name.")
]
ClockOption = Annotated[
    str | None, typer.Option("--clock", help="Clock frequency or period, such as 360MHz or 4ns. By default 160MHz.")
]
ClockPeriodOption = Annotated[float | None, typer.Option("--clock-ns", help="Clock period, in ns.")]
ClockFrequencyOption = Annotated[
    float | None, typer.Option("--clock-mhz", min=1, max=800, help="Clock frequency, in MHz.")
]
MaxLevelsOption = Annotated[
    int | None, typer.Option(help="Maximum logic levels per stage. By default, what fits the clock.")
]
PartOption = Annotated[
    str | None,
    typer.Option(help=f"The FPGA, which sets the family. By default {FpgaTarget.part}, or an ECP5 for nextpnr."),
]
ArgmaxOption = Annotated[bool, typer.Option("--argmax", help="Also output the index of the highest score.")]
InputMaskOption = Annotated[bool, typer.Option("--input-mask", help="Take a run-time mask with one bit per input.")]
InputFormatOption = Annotated[
    list[str] | None,
    typer.Option(
        "--input-format",
        metavar="[COLUMN=]TYPE",
        help="An input type, such as 'ap_fixed<12,4>', or auto. The design then converts it. May be repeated.",
    ),
]
OutputFormatOption = Annotated[
    str | None,
    typer.Option(metavar="TYPE", help="The scores' type, such as 'ap_ufixed<16,8>'. It must hold every score."),
]
InterfaceOption = Annotated[
    Literal["valid", "axi-stream"],
    typer.Option(help="The RTL's ports: valid flags, or AXI4-Stream with back-pressure."),
]


Language = StrEnum("Language", list(EMITTERS))  # type: ignore[misc]


def build_target(
    clock: str | None, clock_ns: float | None, clock_mhz: float | None, part: str, max_levels: int | None
) -> FpgaTarget:
    """Build the target of `part` and `max_levels`, with the clock from `clock`, `clock_ns` or `clock_mhz`."""
    require([clock, clock_ns, clock_mhz].count(None) >= 2, "give only one of --clock, --clock-ns and --clock-mhz.")
    if clock is not None:
        clock_ns = parse_clock_period(clock)
    if clock_mhz is not None:
        clock_ns = 1000 / clock_mhz
    return FpgaTarget(FpgaTarget.clock_ns if clock_ns is None else clock_ns, part, max_levels)


@app.command("export")
def run_export(
    model: Annotated[Path, typer.Argument(help="A circuit from `tymbal distill`.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The directory to write.")],
    languages: Annotated[
        list[Language] | None, typer.Option("--to", case_sensitive=False, help="By default verilog. May be repeated.")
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
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Write a circuit as firmware or software. A test bench, vectors and a build script come with it."""
    from tymbal.operations.firmware import ExportOptions, export_model

    unique_languages = list(dict.fromkeys(map(str, languages or ()))) or ["verilog"]
    target = build_target(clock, clock_ns, clock_mhz, FpgaTarget.part if part is None else part, max_levels)
    options = ExportOptions(
        target,
        events or (),
        max_events,
        name,
        seed,
        FirmwareOptions(argmax, input_mask, interface),
        input_formats or (),
        output_format,
    )
    design = export_model(model, output, unique_languages, options)
    print_result(
        {
            "top": design.top,
            "latency_cycles": design.latency_cycles,
            "interval": design.interval,
            "clock_ns": target.clock_ns,
            "folder": output,
        },
        as_json,
        f"Wrote {design.top} to {output}. As RTL it takes an event every cycle, with a latency of "
        f"{design.latency_cycles} at {target.clock_ns:g} ns ({target.clock_mhz:g} MHz). "
        f"{output / 'README.md'} describes the ports and the test.",
    )

"""`tymbal drift`, `drift-display` and `drift-simulate`: drift-tube runs to tables and figures, and simulated runs."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from tymbal.cli.options import Json, Output, Seed, print_result
from tymbal.core.atomic import require_distinct_output
from tymbal.drift.settings import BLOCK_BYTES, Engine, Method, Reconstruction, Stage, Time
from tymbal.drift.simulate.settings import CosmicRunSettings, Faults

app = typer.Typer()

RunArgument = Annotated[
    str, typer.Argument(help="Words or text, plain or gzipped, or kafka://HOST:PORT/TOPIC. - is standard input.")
]
SettingsFile = Annotated[Path | None, typer.Option("--settings", help="YAML file of settings; see docs/drift.md.")]
MethodOption = Annotated[Method | None, typer.Option(help=f"How stubs are found. Default: {Reconstruction.method}.")]


def _override_settings[Settings: (Reconstruction, Faults)](settings: Settings, **options: Any) -> Settings:
    """Return `settings` with each of `options` that is not None."""
    return replace(settings, **{name: value for name, value in options.items() if value is not None})


def _load_settings[Settings](path: Path | None, settings_class: type[Settings], *outputs: Path | None) -> Settings:
    """Read a `settings_class` from `path`, which must not be one of `outputs`. Without a path, return the defaults."""
    if path is None:
        return settings_class()
    from tymbal.io.config_file import read_settings

    for output in filter(None, outputs):
        require_distinct_output(output, path)
    return read_settings(path, settings_class)


@app.command("drift")
def reconstruct_run(
    run: RunArgument,
    output: Output,
    stage: Annotated[Stage, typer.Option("--to", help="The table to write, as .parquet or .csv.")] = "events",
    method: MethodOption = None,
    time: Annotated[Time | None, typer.Option(help="Where drift times count from. Default: stub.")] = None,
    engine: Annotated[Engine | None, typer.Option(help="Where the event query runs. Default: cpu.")] = None,
    settings_file: SettingsFile = None,
    block_bytes: Annotated[int, typer.Option(help="Bytes read at a time. The result is the same.")] = BLOCK_BYTES,
    as_json: Json = False,
) -> None:
    """Turn a drift-tube run into hits, muon stubs or events."""
    from tymbal.drift.convert import convert_run

    settings = _load_settings(settings_file, Reconstruction, output)
    settings = _override_settings(settings, method=method, time=time, engine=engine)
    counts = convert_run(run, output, stage, settings, count_all=as_json, block_bytes=block_bytes)
    totals = [f"{counts[key]:,} {key.replace('_', ' ')}" for key in ("wire_hits", "stubs", "events") if key in counts]
    print_result({**counts, "method": settings.method}, as_json, f"{', '.join(totals)}. The {stage} are in {output}.")


@app.command("drift-display")
def display_stub(
    run: RunArgument,
    output: Output,
    stub: Annotated[int, typer.Option(min=0, help="Row of the stub to show, from 0, in the table of stubs.")] = 0,
    method: MethodOption = None,
    settings_file: SettingsFile = None,
    as_json: Json = False,
) -> None:
    """Draw all chambers at the time of one stub. The figure is a .png, .pdf or .svg."""
    from tymbal.operations.drift_display import draw_stub

    require_distinct_output(output, run)
    settings = _override_settings(_load_settings(settings_file, Reconstruction, output), method=method)
    counts = draw_stub(run, stub, settings, output)
    print_result(counts, as_json, f"{counts['wire_hits']} hits and {counts['stubs']} stubs are drawn in {output}.")


@app.command("drift-simulate")
def simulate_cosmic_run(
    output: Annotated[Path, typer.Option("--output", "-o", help="Where to write the words: .dat or .bin.")],
    seconds: Annotated[float, typer.Option(help="Length of the run. A second is about 40 kB.")] = 30.0,
    truth: Annotated[Path | None, typer.Option(help="Write the true muons: .parquet or .csv.")] = None,
    cathode: Annotated[float | None, typer.Option(help="Cathode voltage, as a fraction of nominal.")] = None,
    threshold: Annotated[float | None, typer.Option(help="Front-end threshold, as a fraction of nominal.")] = None,
    velocity: Annotated[float | None, typer.Option(help="Drift velocity, as a fraction of nominal.")] = None,
    scintillator: Annotated[bool, typer.Option("--scintillator", help="Add a scintillator word per muon.")] = False,
    settings_file: SettingsFile = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Simulate a healthy or faulty cosmic run, as raw words."""
    from tymbal.drift.simulate.writer import write_run

    settings = _load_settings(settings_file, CosmicRunSettings, output, truth)
    faults = _override_settings(settings.faults, cathode=cathode, threshold=threshold, velocity=velocity)
    counts = write_run(output, seconds, seed, replace(settings, faults=faults), truth=truth, scintillator=scintillator)
    print_result(counts, as_json, f"{counts['wire_hits']:,} simulated hits are in {output}.")

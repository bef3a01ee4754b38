"""`tymbal calibrate`: build the monitor's calibration from good data and examples of known faults."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tymbal.cli.options import Json, Seed, print_result, split_names
from tymbal.core.atomic import require_distinct_output
from tymbal.core.errors import InputError, require
from tymbal.drift.settings import Reconstruction
from tymbal.monitor.settings import CalibrationSettings

if TYPE_CHECKING:
    from tymbal.monitor.calibration import Calibration

app = typer.Typer()

_DEFAULTS = CalibrationSettings()


def _parse_assignments(assignments: list[str] | None, option: str, value_name: str) -> list[tuple[str, str]]:
    """Split each NAME=VALUE in `assignments`. An error names the `option`, and calls the value `value_name`."""
    pairs = []
    for assignment in assignments or []:
        name, _, value = assignment.partition("=")
        require(name.strip() and value, f"{option} is '{assignment}'. Write it as NAME={value_name}.")
        pairs.append((name.strip(), value))
    return pairs


def _parse_tolerances(assignments: list[str] | None) -> dict[str, float] | None:
    """Parse each NAME=SIZE in `assignments` into a tolerance by feature name. Return None if there are none."""
    tolerances = {}
    for name, size in _parse_assignments(assignments, "--tolerance", "SIZE"):
        try:
            tolerances[name] = float(size)
        except ValueError:
            raise InputError(f"--tolerance of {name} is '{size}'. Give a number, in the feature's units.") from None
    return tolerances or None


def _print_summary(calibration: "Calibration", output: Path, as_json: bool) -> None:
    """Print a summary of `calibration`, which was written to `output`: as JSON if `as_json`, else as text."""
    from tymbal.monitor.sensitivity import compute_smallest_changes

    header, schema = calibration.header, calibration.header.schema
    conditions = [calibration.columns[column] for column in schema.condition_columns]
    columns = [name for name in calibration.columns if name not in conditions]
    smallest_changes = compute_smallest_changes(calibration)
    result = {
        "events": sum(header.event_counts),
        "chambers": dict(zip(map(str, schema.groups), header.event_counts, strict=True)),
        "columns": columns,
        "conditions": conditions,
        "group_column": schema.group_column,
        "time_column": schema.time_column,
        "time_format": schema.time_format,
        "live_s": header.live_s if header.has_times else None,
        "batch_size": header.batch_size,
        "batches_between_false_alarms": header.stated_false_alarm_batches,
        "smallest_changes": {name: change._asdict() for name, change in smallest_changes.items()},
        "faults": calibration.faults,
        "warnings": header.warnings,
    }
    group_noun = (
        "chambers" if (schema.group_column or "").casefold() == "chamber" else f"groups of {schema.group_column}"
    )
    groups = f" in {header.group_count} {group_noun}" if header.group_count > 1 else ""
    duration = f" over {header.live_s:,.1f} s" if header.has_times else ""
    lines = [
        f"{sum(header.event_counts):,} events{groups}{duration}, on {', '.join(columns)}"
        + f", given {', '.join(conditions)}" * bool(conditions),
        f"Batches of {header.batch_size:,} events, with at most {header.false_alarm_description} on average",
        "The smallest change of a mean that will be seen, in the feature's units:",
        *(f"  {name}: {change.describe()}" for name, change in smallest_changes.items()),
        f"Known faults: {', '.join(calibration.faults) or 'none'}",
        f"The calibration is in {output}.",
    ]
    print_result(result, as_json, "\n".join(lines))


def _print_histogram_summary(calibration: "Calibration", output: Path, as_json: bool) -> None:
    """Print a summary of the histogram `calibration`, written to `output`: as JSON if `as_json`, else as text."""
    header = calibration.header
    groups = list(zip(header.schema.groups, header.event_counts, header.schema.histograms, strict=True))
    result = {
        "events": sum(header.event_counts),
        "chambers": {name: count for name, count, _ in groups},
        "shapes": {name: layout.shape for name, _, layout in groups},
        "batch_size": header.batch_size,
        "batches_between_false_alarms": header.false_alarm_batches,
        "warnings": header.warnings,
    }
    lines = [
        f"{name}: {count:,} histograms of {' x '.join(map(str, layout.shape))} bins"
        + (f" ({', '.join(layout.columns)})" if layout.columns else "")
        for name, count, layout in groups
    ]
    lines.append(f"Each is judged alone, with about one false alarm in {header.false_alarm_batches:,.0f} histograms")
    print_result(result, as_json, "\n".join([*lines, f"The calibration is in {output}."]))


@app.command("calibrate")
def write_calibration(
    reference: Annotated[
        list[str],
        typer.Argument(help="Good raw runs or event tables, directories of them, or kafka://HOST:PORT/TOPIC."),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="Where to write the calibration.")],
    fault: Annotated[
        list[str] | None, typer.Option(metavar="NAME=FILE", help="A known fault. Repeat a name for other strengths.")
    ] = None,
    instruction: Annotated[
        list[str] | None, typer.Option(metavar="NAME=TEXT", help="What to do about a known fault, or about 'unknown'.")
    ] = None,
    batch_size: Annotated[
        int | None, typer.Option(help="A group's events in a batch. Default: 500, or less for a small reference.")
    ] = None,
    false_alarm_hours: Annotated[
        float | None, typer.Option(help="Mean hours of data between false alarms. Default: 24, if there are times.")
    ] = None,
    false_alarm_batches: Annotated[
        int | None, typer.Option(help="Mean batches between false alarms. Default: 10,000, if there are no times.")
    ] = None,
    confidence: Annotated[float, typer.Option(help="Confidence of the diagnosis.")] = _DEFAULTS.confidence,
    rate_tolerance: Annotated[
        float, typer.Option(help="Tolerated relative change of a group's event rate.")
    ] = _DEFAULTS.rate_tolerance,
    noise_tolerance: Annotated[
        float, typer.Option(help="Tolerated relative change of a group's hit rate.")
    ] = _DEFAULTS.noise_tolerance,
    channel_tolerance: Annotated[
        float, typer.Option(help="Tolerated relative change of a channel's hit rate.")
    ] = _DEFAULTS.channel_tolerance,
    columns: Annotated[str | None, typer.Option(help="A table's features, as A,B. Default: its numbers.")] = None,
    group_by: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Judge each value of this column alone. Default: chamber.")
    ] = None,
    time_column: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="A table's times. Default: inferred from names and values.")
    ] = None,
    time_format: Annotated[
        str | None,
        typer.Option(help="s, ms, us, ns, ticks, days, iso, or a pattern such as '%d/%m/%Y %H:%M'. Default: inferred."),
    ] = None,
    condition: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Test features and rates given this column, such as the luminosity."),
    ] = None,
    tolerance: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=SIZE", help="A change of that feature's mean that is negligible, in its units."),
    ] = None,
    settings_file: Annotated[
        Path | None, typer.Option("--settings", help="YAML file of the reconstruction's settings; see docs/drift.md.")
    ] = None,
    histograms: Annotated[
        bool, typer.Option("--histograms", help="A row, array entry or ROOT object is one histogram.")
    ] = False,
    accept: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Histograms of a further running condition. Repeatable.")
    ] = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Learn good data and known faults, for the monitor."""
    from tymbal.core.stored import require_replaceable
    from tymbal.io.config_file import read_settings
    from tymbal.io.paths import split_object_path
    from tymbal.monitor.calibrate import calibrate
    from tymbal.monitor.calibrate_histograms import accept_histograms, calibrate_histograms
    from tymbal.sources.listing import list_data_files

    settings = CalibrationSettings(
        batch_size=batch_size,
        hours=false_alarm_hours,
        batches=false_alarm_batches,
        confidence=confidence,
        rate_tolerance=rate_tolerance,
        noise_tolerance=noise_tolerance,
        channel_tolerance=channel_tolerance,
        columns=tuple(split_names(columns) or ()) or None,
        seed=seed,
        group_column=group_by,
        time_column=time_column,
        time_format=time_format,
        conditions=tuple(name for names in condition or [] for name in split_names(names) or ()),
        tolerances=_parse_tolerances(tolerance),
    )
    examples = [
        (name, str(Path(file).expanduser()) if file.startswith("~") else file)
        for name, file in _parse_assignments(fault, "--fault", "FILE")
    ]
    faults = {name: [path for other_name, path in examples if other_name == name] for name, _ in examples}
    input_files = [
        split_object_path(file)[0]
        for file in list_data_files([*reference, *(accept or ()), *(path for _, path in examples)])
    ]
    require(not output.is_dir(), f"{output}: is a directory. Name a file to write.")
    require_distinct_output(output, *input_files, *filter(None, [settings_file]))
    require_replaceable(output, "calibration")
    reconstruction = read_settings(settings_file, Reconstruction) if settings_file else Reconstruction()
    instructions = dict(_parse_assignments(instruction, "--instruction", "TEXT"))
    if histograms:
        require(not (faults or settings_file), "--fault and --settings are for events. Omit them with --histograms.")
        require(
            not (condition or tolerance), "--condition and --tolerance are for events. Omit them with --histograms."
        )
        calibration = calibrate_histograms(reference, settings, instructions)
        for path in accept or ():
            calibration = accept_histograms(calibration, [path])
        calibration.save(output)
        _print_histogram_summary(calibration, output, as_json)
        return
    require(not accept, "--accept is for histograms. Add --histograms, or name the file as part of the reference.")
    calibration = calibrate(reference, faults, settings, instructions, reconstruction)
    calibration.save(output)
    _print_summary(calibration, output, as_json)

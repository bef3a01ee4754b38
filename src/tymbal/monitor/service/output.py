"""Human-readable verdicts on standard output."""

from tymbal.core.errors import TymbalError
from tymbal.monitor.service.alarm import Record

CLOSED_OUTPUT_MESSAGE = "standard output is closed or full, so the monitor stops."
_MAX_CHANNEL_COUNT = 8


def format_cause(record: Record) -> str:
    """Format the diagnosis of the alarm verdict `record`, with the features and channels that deviate."""
    channels = (f"layer {layer} wire {wire}" for _, layer, wire in record["channels"][:_MAX_CHANNEL_COUNT])
    deviations = ", ".join([*record["features"], *channels])
    if explanation := record.get("explanation"):
        return f"{' and '.join(record['diagnosis'])}: {explanation}" + (f" ({deviations})" if deviations else "")
    changes = record.get("changes", [])
    # Known faults are alternatives, while built-in kinds hold together.
    conjunction = " and " if changes and record["diagnosis"][0] == changes[0]["kind"] else " or "
    return conjunction.join(record["diagnosis"]) + (f" ({deviations})" if deviations else "")


def format_alarm(record: Record) -> str:
    """Format the cause of the alarm verdict `record`, with the size and onset of its first change."""
    return ": ".join([format_cause(record), *(change["text"] for change in record.get("changes", [])[:1])])


def format_verdict(record: Record) -> str:
    """Format the verdict `record` as one line."""
    subject = "source" if record["chamber"] is None else f"chamber {record['chamber']}"
    if "lumi" in record:
        keys = {"run": record["run_number"], "lumi": record["lumi"]}
        subject = ", ".join(
            [record["chamber"], *(f"{key} {value}" for key, value in keys.items() if value is not None)]
        )
    test = "" if None in (record["t"], record["p_value"]) else f", t = {record['t']:.1f}, p = {record['p_value']:.2g}"
    outcome = f"ALARM: {format_alarm(record)}" if record["alarm"] else "Good"
    bursts = f", bursts: {len(record['bursts'])}" if record["bursts"] else ""
    return f"batch {record['batch']}: {subject}, {record['events']:,} events{test}{bursts}. {outcome}"


def print_lines(lines: list[str]) -> None:
    """Print and flush `lines`. Raise `TymbalError` if standard output cannot be written."""
    try:
        print("\n".join(lines), flush=True)
    except OSError as error:
        raise TymbalError(f"{CLOSED_OUTPUT_MESSAGE} ({error.strerror})") from error

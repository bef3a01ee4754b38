"""Figures of the two-sample test's tuning and speed."""

import polars as pl
from matplotlib.figure import Figure

from tymbal.plots.style import new_figure


def plot_nplm_tuning(table: pl.DataFrame, origin: str) -> Figure:
    """Plot the pairwise event distances, and the null t against M and lambda, each with the selected value.

    `table` has one row per `scan` and `value`. `origin` is the figure's title.
    """
    figure, grid = new_figure(1, 3, origin=origin, panel_size=(5.0, 4.4))
    labels_by_scan = {
        "distance": ("Distance between events (scaled)", r"$\sigma$ = {:.2f}, the 90th percentile"),
        "centres": ("Centres M", "M = {:.0f}, where t stops growing"),
        "penalty": (r"Penalty $\lambda$", r"$\lambda$ = {:g}, the smallest stable one tried"),
    }
    for axes, (scan, (label, choice_template)) in zip(grid[0], labels_by_scan.items(), strict=True):
        rows = table.filter(scan=scan)
        if scan == "distance":
            axes.fill_between(rows["value"], rows["pairs"], step="mid", alpha=0.5)
            axes.set(ylabel="Pairs", ylim=(0, None))
        else:
            axes.errorbar(rows["value"], rows["mean_t"], rows["sd_t"], fmt="o-", capsize=3, label="Mean and sd of toys")
            if len(unstable_rows := rows.filter(stable=False)):
                axes.plot(unstable_rows["value"], unstable_rows["mean_t"], "x", ms=14, color="C2", label="Unstable")
            axes.set(xscale="log", ylabel="t under the null")
        axes.axvline(rows["chosen"][0], color="black", linestyle="--", label=choice_template.format(rows["chosen"][0]))
        axes.set_xlabel(label)
        axes.set_ylim(top=1.25 * axes.get_ylim()[1])
        axes.legend(loc="upper left", frameon=True, edgecolor="none", framealpha=1)
    return figure


def plot_nplm_scaling(table: pl.DataFrame, origin: str) -> Figure:
    """Plot the time and throughput of one fit against its event count. Error bars span the repetitions.

    `table` has one row per event count, with times in seconds. `origin` is the figure's title.
    """
    figure, ((time_axes, throughput_axes),) = new_figure(1, 2, origin=origin)
    for is_tuned, face_colour, label in ((True, "C0", "Tuned at this size"), (False, "white", "Last tuned settings")):
        if not len(rows := table.filter(tuned=is_tuned)):
            continue
        event_counts, seconds, min_seconds, max_seconds = (
            rows.select("events", "seconds", "seconds_min", "seconds_max").to_numpy().T
        )
        style = {"fmt": "o", "color": "C0", "mfc": face_colour, "capsize": 3, "label": label}
        time_axes.errorbar(event_counts, seconds, (seconds - min_seconds, max_seconds - seconds), **style)
        throughput = event_counts / seconds
        throughput_axes.errorbar(
            event_counts,
            throughput,
            (throughput - event_counts / max_seconds, event_counts / min_seconds - throughput),
            **style,
        )
    time_axes.plot(
        table["events"], table["events"] / table["events_per_second"][-1], color="grey", lw=1, label="Linear"
    )
    time_axes.set(xscale="log", yscale="log", xlabel="Events, reference and data", ylabel="Time of one fit (s)")
    throughput_axes.set(xscale="log", xlabel="Events, reference and data", ylabel="Events per second", ylim=(0, None))
    time_axes.legend(loc="upper left")
    return figure

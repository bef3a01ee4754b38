"""`tymbal compare`: the NPLM two-sample test on any two tables."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tymbal.cli.options import Json, Seed, print_result, split_names
from tymbal.core.atomic import require_distinct_output
from tymbal.core.errors import InputError, require
from tymbal.nplm.settings import Scaling, Settings, Solver, Statistic

if TYPE_CHECKING:
    from tymbal.nplm import Comparison

app = typer.Typer()


def _parse_widths(option_value: str | None) -> tuple[float, ...]:
    """Parse `option_value`, the comma-separated kernel widths of `--sigma`."""
    try:
        return () if option_value is None else tuple(map(float, option_value.split(",")))
    except ValueError:
        raise InputError(f"--sigma is '{option_value}'. Give one or more comma-separated widths.") from None


def _parse_nuisances(option_values: list[str]) -> dict[str, list[str]]:
    """Parse the `option_values` of `--nuisance` into the down and up variation of each name."""
    nuisances: dict[str, list[str]] = {}
    for option_value in option_values:
        name, _, variation_list = option_value.partition("=")
        variations = split_names(variation_list) or []
        require(
            name and name not in nuisances and len(variations) == 2 and all(variations),
            f"--nuisance is '{option_value}'. Give NAME=DOWN,UP: a new name, and two tables or two weight columns.",
        )
        nuisances[name] = variations
    return nuisances


def _format_report(result: "Comparison") -> str:
    """Format `result` for the terminal."""
    null_fit = result.chi2_fit
    p_low, p_high = result.p_interval
    row_noun = "bins" if result.data.is_binned else "events"
    lines = [
        f"{len(result.data):,} {row_noun} against {len(result.reference):,}, on {', '.join(result.data.columns)}",
        f"t = {result.t:.2f} at sigma = {result.sigma:.3g}"
        + (f", the most discrepant of {len(result.widths)} widths" if len(result.widths) > 1 else ""),
        f"p = {result.p_value:.3g}, Z = {result.z:z.2f} from {result.toys:,} toys "
        f"(68 %: p {p_low:.2g} to {p_high:.2g})",
    ]
    if result.reference.weights is not None or result.data.weights is not None:
        lines.insert(
            1, f"Effective sizes: {result.data.effective_size:,.0f} against {result.reference.effective_size:,.0f}"
        )
    lines += [f"Pull of {name}: {pull.value:+z.2f} ± {pull.error:.2f}" for name, pull in result.pulls.items()]
    if null_fit.dof > 0:
        status = "accepted" if null_fit.accepted else "not accepted: requires 100 toys and a goodness of 0.05"
        lines.append(
            f"Distribution of the toys: {null_fit.scale:.2f} chi2({null_fit.dof:.1f}), "
            f"goodness {null_fit.goodness:.2g}, {status}"
        )
    if not result.exceeding_count:
        lines.append("No toy is as extreme as the data, so p is an upper limit. Increase --toys to lower it.")
        if result.p_chi2 is not None:
            lines.append(f"Extrapolated with that distribution: p = {result.p_chi2:.2g}, Z = {result.z_chi2:.1f}")
    return "\n".join(lines)


@app.command()
def compare(
    reference: Annotated[Path, typer.Argument(help="Table of events known to be good.")],
    data: Annotated[Path, typer.Argument(help="Table of events to test.")],
    toys: Annotated[int, typer.Option(help="Null toys. The smallest p-value is 1 / (toys + 1).")] = 1000,
    sigma: Annotated[str | None, typer.Option(help="Kernel width(s) in scaled units, as S or S1,S2.")] = None,
    columns: Annotated[str | None, typer.Option(help="The columns to test, as A,B. Default: the features.")] = None,
    select: Annotated[str | None, typer.Option(help="Keep the rows that meet this SQL condition: 'pt > 20'.")] = None,
    histograms: Annotated[bool, typer.Option("--histograms", help="Both files hold histograms.")] = False,
    plot: Annotated[Path | None, typer.Option(help="Draw the null and the learned ratios: .png, .pdf, .svg.")] = None,
    anomalies: Annotated[Path | None, typer.Option(help="Write the most anomalous events: .csv, .parquet.")] = None,
    top: Annotated[int, typer.Option(min=1, help="How many events --anomalies lists.")] = 20,
    run: Annotated[list[Path] | None, typer.Option(help="A further good run. Repeat it for several.")] = None,
    pool: Annotated[Path | None, typer.Option(help="Further good events, to draw toys from.")] = None,
    expected: Annotated[float | None, typer.Option(help="The expected yield, to test the count as well.")] = None,
    expected_uncertainty: Annotated[float | None, typer.Option(help="Its relative uncertainty: 0.05 is 5 %.")] = None,
    nuisance: Annotated[
        list[str] | None, typer.Option(help="NAME=DOWN,UP: tables, or weight columns, at -1 and +1 sigma. Repeatable.")
    ] = None,
    reference_weights: Annotated[str | None, typer.Option(help="The reference's column of event weights.")] = None,
    data_weights: Annotated[str | None, typer.Option(help="The data's column of event weights.")] = None,
    centres: Annotated[int, typer.Option(help="Nystrom centres M.")] = Settings.centres,
    penalty: Annotated[float | None, typer.Option(help="Regularisation lambda. Default: 0.3 / events.")] = None,
    statistic: Annotated[Statistic, typer.Option(help="sum is 2 sum f over the data alone.")] = Settings.statistic,
    converge: Annotated[bool, typer.Option("--converge/--one-step", help="Converge, or take one Newton step.")] = True,
    tolerance: Annotated[float, typer.Option(help="Relative error allowed on t.")] = Settings.tolerance,
    scaling: Annotated[Scaling, typer.Option(help="How columns are scaled.")] = Settings.scaling,
    solver: Annotated[Solver, typer.Option(help="falkon needs the Falkon package.")] = Settings.solver,
    device: Annotated[str, typer.Option(help="cpu, cuda or cuda:N.")] = Settings.device,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Test whether DATA comes from the same distribution as REFERENCE."""
    from tymbal import nplm
    from tymbal.io.outputs import check_table_output
    from tymbal.io.tables import write_table
    from tymbal.operations import compare as operations

    settings = Settings(_parse_widths(sigma), centres, penalty, statistic, converge, tolerance, scaling, solver, device)
    reference_paths = [reference, *(run or [])]
    pool_paths = [pool] if pool else []
    nuisances = _parse_nuisances(nuisance or [])
    variations = [
        operations.resolve_variation(variation, reference, reference_weights)
        for pair in nuisances.values()
        for variation in pair
    ]
    paths = [*reference_paths, data, *pool_paths, *(path for path, _ in variations)]
    for output in filter(None, (plot, anomalies)):
        require_distinct_output(output, *paths)
    if anomalies:
        check_table_output(anomalies, operations.ANOMALY_COLUMNS, allow_more_columns=True)
    if plot:
        from tymbal.plots.style import require_figure_output

        require_figure_output(plot)

    weight_columns = [reference_weights] * len(reference_paths) + [data_weights] + [None] * len(pool_paths)
    weight_columns += [weight_column for _, weight_column in variations]
    if histograms and not any(weight_columns):
        require(select is None, "--select needs a row per event or per bin. Omit --select, or name the count columns.")
        samples = operations.read_histogram_samples(paths, split_names(columns))
    else:
        samples = operations.read_samples(paths, weight_columns, split_names(columns), select, histograms)
    first_variation = len(samples) - len(variations)
    down_samples, up_samples = samples[first_variation::2], samples[first_variation + 1 :: 2]
    variation_pairs = dict(zip(nuisances, zip(down_samples, up_samples, strict=True), strict=True))
    del samples[first_variation:]
    pool_sample = samples.pop() if pool else None
    *reference_samples, data_sample = samples
    result = nplm.compare(
        reference_samples,
        data_sample,
        pool=pool_sample,
        toys=toys,
        seed=seed,
        expected=expected,
        nuisances=variation_pairs,
        expected_uncertainty=expected_uncertainty,
        settings=settings,
    )
    if plot:
        ratio_tables = operations.build_ratio_tables(result)
        operations.save_comparison_figure(result, ratio_tables, f"{data.name} against {reference.name}", plot)
    if anomalies:
        write_table(operations.build_anomaly_table(result, top), anomalies, operations.ANOMALY_COLUMNS)
    summary = {
        **result.get_summary(),
        **result.get_sample_summary(),
        "pulls": {name: vars(pull) for name, pull in result.pulls.items()},
        "columns": result.data.columns,
        "widths": result.widths,
        "t_by_width": result.observed,
    }
    print_result(summary, as_json, _format_report(result))

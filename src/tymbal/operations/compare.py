"""A two-sample test of table files, and its result as tables and a figure."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from tymbal.core.arrays import Array
from tymbal.core.errors import InputError, require
from tymbal.core.progress import log
from tymbal.io.frames import convert_to_array, find_column, format_names, has_column_names, select_columns
from tymbal.io.histograms import read_histograms
from tymbal.io.paths import split_object_path
from tymbal.io.roles import drop_non_features
from tymbal.io.tables import list_index_columns, read_table
from tymbal.nplm.binned import convert_histogram
from tymbal.nplm.categories import encode_categories
from tymbal.nplm.comparison import Comparison
from tymbal.nplm.null import TwoSampleResult
from tymbal.nplm.samples import EventSample, create_sample

ANOMALY_COLUMNS = ("row", "log_ratio")


def _parse_selection(selection: str) -> pl.Expr:
    """Parse `selection`, the Polars SQL expression of `--select`."""
    try:
        return pl.sql_expr(selection)
    except pl.exceptions.PolarsError as error:
        raise InputError(f"--select is '{selection}': {error}. Give an SQL condition, such as 'pt > 20'.") from error


def _find_selected_rows(path: Path, table: pl.DataFrame, condition: pl.Expr) -> Array:
    """Return the indices of the rows of `table`, read from `path`, where `condition` is true, not false or null."""
    names = list(dict.fromkeys(condition.meta.root_names()))
    require(
        names, "--select names no column. Give an SQL condition, and double-quote column names with special characters."
    )
    is_loaded = {name.casefold() for name in table.columns}.issuperset(map(str.casefold, names))
    operands = select_columns(table, names, path) if is_loaded else read_table(path, names)
    # SQL counts list elements from 1, and `--columns` from 0.
    require(
        not any(dtype.is_nested() for dtype in operands.dtypes),
        f"""{path}: --select names a column of lists. Put double quotes around an element or a length: "NAME[0]".""",
    )
    try:
        # Polars orders NaN above all numbers, so it would pass `pt > 20`.
        mask = operands.fill_nan(None).select(condition).to_series()
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{path}: --select fails: {str(error).splitlines()[0]}. Correct the expression.") from error
    require(
        mask.dtype == pl.Boolean and len(mask) == len(table),
        f"{path}: --select is not true or false for each row. Give a condition, such as 'pt > 20'.",
    )
    rows = mask.arg_true().to_numpy()
    require(len(rows), f"{path}: --select keeps none of its {len(table):,} rows. Loosen the selection.")
    log.info("%s: --select keeps %d of %d rows.", path, len(rows), len(table))
    return rows


def resolve_variation(variation: str, reference_path: Path, reference_weights: str | None) -> tuple[Path, str | None]:
    """Return the table and the weight column of `variation`: a file if one has that name, and otherwise a column."""
    if split_object_path(variation)[0].is_file():
        return Path(variation), reference_weights
    return reference_path, variation


def read_samples(
    paths: Sequence[Path],
    weight_columns: Sequence[str | None],
    columns: Sequence[str] | None,
    selection: str | None = None,
    is_binned: bool = False,
) -> list[EventSample]:
    """Read a sample from each table in `paths`, weighted by the matching entry of `weight_columns` unless it is None.

    `columns` names the features, of which text is one-hot encoded. By default, features are inferred from the column
    roles in all tables. `selection` is an SQL condition on the rows.
    If `is_binned`, rows are bins and weights are counts.
    """
    condition = None if selection is None else _parse_selection(selection)
    sources = list(map(str, paths))
    tables = [
        read_table(path, columns and [*columns, *filter(None, [weight_column])])
        for path, weight_column in zip(paths, weight_columns, strict=True)
    ]
    used_weight_columns = list(filter(None, weight_columns))
    if columns:
        feature_tables = [table[list(columns)] for table in tables]
    elif is_binned:
        # Bin indices increase monotonically, so role inference would exclude them as counters.
        feature_tables = [
            table.drop(find_column(name, table.columns, path)) if name else table
            for path, table, name in zip(paths, tables, weight_columns, strict=True)
        ]
    else:
        index_columns = [name for path in paths for name in list_index_columns(path)]
        feature_tables = drop_non_features(
            tables, sources, index_columns=index_columns, weight_columns=used_weight_columns
        )
    rows_by_table = [
        None if condition is None else _find_selected_rows(path, table, condition)
        for path, table in zip(paths, tables, strict=True)
    ]
    feature_tables = [
        features if rows is None else features[rows]
        for features, rows in zip(feature_tables, rows_by_table, strict=True)
    ]
    if columns:
        feature_tables = encode_categories(feature_tables, sources[0])
    samples = []
    for source, table, features, weight_column, rows in zip(
        sources, tables, feature_tables, weight_columns, rows_by_table, strict=True
    ):
        weights = None
        if weight_column:
            weights = convert_to_array(select_columns(table, [weight_column], source), source)[:, 0]
            weights = weights if rows is None else weights[rows]
        values = convert_to_array(features, source)
        sample = EventSample(source, tuple(features.columns), values, has_column_names(table.columns), source_rows=rows)
        samples.append(create_sample(sample, source, weights=weights, is_binned=is_binned))
    return samples


def read_histogram_samples(paths: Sequence[Path], columns: Sequence[str] | None) -> list[EventSample]:
    """Read the sum of the histograms in each of `paths`, which have one name and binning. `columns` names the bins."""
    samples = []
    binnings = set()
    for path in paths:
        series = read_histograms(path, columns or ())
        require(
            len(series) == 1,
            f"{path}: holds {len(series)} kinds of histogram ({format_names(item.name for item in series)}). "
            "Select one histogram, as FILE.root:PATH or with --columns.",
        )
        counts = series[0].counts.sum(0)
        binnings.add((counts.shape, series[0].limits))
        require(
            np.isfinite(counts).all(), f"{path}: has NaN or infinite bin contents. All bin contents must be finite."
        )
        require(
            len({shape for shape, _ in binnings}) == 1 and len({limits for _, limits in binnings if limits}) <= 1,
            f"{path}: its binning differs from that of {paths[0]}. Give histograms with the same bins.",
        )
        samples.append(convert_histogram(counts, str(path)))
    return samples


def build_anomaly_table(result: Comparison, count: int) -> pl.DataFrame:
    """Tabulate the `count` data events of `result` with the largest learned log ratio. Row numbers start at 0."""
    rows, log_ratios = result.most_anomalous(count)
    features = pl.DataFrame(result.data.values[rows], list(result.data.columns), orient="row", nan_to_null=True)
    source_rows = rows if result.data.source_rows is None else result.data.source_rows[rows].astype(np.int64)
    ranking = pl.DataFrame([source_rows, log_ratios], ANOMALY_COLUMNS, orient="col")
    return ranking.hstack(features.rename(lambda name: f"{name}_" if name in ANOMALY_COLUMNS else name))


def build_ratio_tables(result: Comparison) -> list[pl.DataFrame]:
    """Tabulate the yields of `result` by bin, one table for each feature. The last row is the missing values."""
    return [pl.DataFrame(vars(projection)).rename({"edges": "low"}) for projection in result.compute_projections()]


def build_null_table(result: TwoSampleResult) -> pl.DataFrame:
    """Tabulate the statistic t of `result` by fit and kernel width. Fit 0 is the observed one; the others are toys."""
    statistics = np.vstack([result.observed, result.null])
    fit_indices, width_indices = np.indices(statistics.shape).reshape(2, -1)
    return pl.DataFrame({"fit": fit_indices, "sigma": np.array(result.widths)[width_indices], "t": statistics.ravel()})


def save_comparison_figure(
    result: TwoSampleResult, ratio_tables: Sequence[pl.DataFrame], origin: str, *paths: str | Path
) -> None:
    """Plot the null distribution of `result` and its `ratio_tables`, titled `origin`, to each of `paths`."""
    from tymbal.plots.nplm import plot_comparison
    from tymbal.plots.style import save_figure

    toy_statistics = pl.Series(result.null[:, result.best_index])
    save_figure(plot_comparison(toy_statistics, result.get_summary(), ratio_tables, origin), *paths)

"""Conversion of a run to a table of hits, stubs or events, in bounded memory."""

from dataclasses import asdict
from pathlib import Path
from typing import get_args

import polars as pl

from tymbal.core.atomic import require_distinct_output
from tymbal.core.progress import log, track_progress
from tymbal.drift.hits import build_hit_table, build_stub_table
from tymbal.drift.parallel import map_in_parallel
from tymbal.drift.pipeline import Batch, Pipeline, feed_blocks
from tymbal.drift.settings import BLOCK_BYTES, Reconstruction, Stage
from tymbal.io.tables import open_table_writer
from tymbal.sources.blocks import read_blocks


def convert_run(
    run: str | Path,
    output: str | Path,
    stage: Stage,
    settings: Reconstruction,
    *,
    count_all: bool = False,
    block_bytes: int = BLOCK_BYTES,
) -> dict[str, int]:
    """Reconstruct `run` under `settings`, `block_bytes` at a time, and write the table of `stage` to `output`.

    Return the fields of `RunCounts`, and the numbers of `stubs` and `events`. The stages after `stage` are run, and so
    counted, only with `count_all`.
    """
    require_distinct_output(output, "/dev/stdin" if str(run) == "-" else run)
    last_stage = "events" if count_all else stage

    def build_tables(batch: Batch) -> dict[str, pl.DataFrame]:
        tables = {"hits": build_hit_table(batch.hits)} if stage == "hits" else {}
        if last_stage == "stubs":
            tables["stubs"] = build_stub_table(batch.stubs)
        elif last_stage == "events":
            tables["stubs"], tables["events"] = batch.tables()
        return tables

    stages = get_args(Stage)
    row_counts = dict.fromkeys(stages[1 : stages.index(last_stage) + 1], 0)
    pipeline = Pipeline(settings, str(run))
    with open_table_writer(output) as write_rows:
        blocks = track_progress(read_blocks(run, block_bytes), f"{run}: blocks read")
        for tables in map_in_parallel(build_tables, feed_blocks(blocks, pipeline)):
            write_rows(tables[stage])
            row_counts = {name: count + len(tables[name]) for name, count in row_counts.items()}
    if last_stage == "events" and 2 * row_counts["events"] < row_counts["stubs"]:
        suspect_settings = (
            "geometry.scintillator and its delay" if settings.time == "scintillator" else "road_mm and geometry"
        )
        log.warning(
            "%s: only %d of %d stubs give an event. Check %s.",
            run,
            row_counts["events"],
            row_counts["stubs"],
            suspect_settings,
        )
    return row_counts | asdict(pipeline.counts)

"""Test batches of the campaign's events with every method, and diagnose the alarms."""

import polars as pl

from tymbal.core.settings import parse_settings
from tymbal.io.tables import write_table
from tymbal.study.config.campaign import DqmStudy
from tymbal.study.experiments.dqm_trials import run_trials
from tymbal.study.job import redirect_output

redirect_output(snakemake.log[0])
events = pl.read_parquet(snakemake.input[0], glob=False)
write_table(
    run_trials(events, parse_settings(DqmStudy, snakemake.params.settings), snakemake.params.seed), snakemake.output[0]
)

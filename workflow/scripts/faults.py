"""Tabulate each method's power and the diagnoses, and draw the power."""

import polars as pl

from tymbal.core.settings import parse_settings
from tymbal.io.tables import write_table
from tymbal.plots.dqm import plot_power
from tymbal.plots.style import save_figure
from tymbal.study.config.campaign import DqmStudy
from tymbal.study.experiments.dqm_tables import build_diagnosis_table, build_faults_table, build_half_events_table
from tymbal.study.job import redirect_output

redirect_output(snakemake.log[0])
study, output = parse_settings(DqmStudy, snakemake.params.settings), snakemake.output
trials = pl.read_parquet(snakemake.input[0], glob=False)
table = build_faults_table(trials, study)
write_table(table, output.table)
write_table(build_half_events_table(table), output.half_events)
write_table(build_diagnosis_table(trials, study), output.diagnosis)
write_table(table.select("method", "fault", "level", "batch_size", "power", "origin"), output.csv)
origin = f"{study.origin}. Every method alarms at {100 * study.false_alarm_rate:g} % of healthy batches"
save_figure(plot_power(table, origin), output.pdf, output.png)

"""Tune the width, M and lambda on reference events alone."""

from dataclasses import replace

from tymbal.core.seeds import create_generator
from tymbal.core.settings import parse_settings
from tymbal.io.tables import write_table
from tymbal.nplm import tune
from tymbal.nplm.settings import Tuning
from tymbal.nplm.study_settings import NullStudy
from tymbal.nplm.synthetic import ORIGIN, generate_drift_events
from tymbal.plots.nplm_study import plot_nplm_tuning
from tymbal.plots.style import save_figure
from tymbal.study.experiments.nplm_scaling import build_tuning_table
from tymbal.study.job import redirect_output

redirect_output(snakemake.log[0])
study, seed = parse_settings(NullStudy, snakemake.params.settings), snakemake.params.seed
events = generate_drift_events(create_generator(seed, "tuning"), study.reference + study.data)
# A single Newton step is a linear solve, which is stable at any penalty.
settings = replace(study.test, converge=True)
tuning_result = tune(
    events, study.data, seed=seed, scans=parse_settings(Tuning, snakemake.params.scans), settings=settings
)
table = build_tuning_table(tuning_result)
write_table(table, snakemake.output.csv)
origin = f"{ORIGIN}: converged toys of {study.data:,} events against {study.reference:,}"
save_figure(plot_nplm_tuning(table, origin), snakemake.output.pdf, snakemake.output.png)

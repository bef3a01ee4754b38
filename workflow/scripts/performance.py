"""Tabulate every training's distances, AUCs and working points."""

from tymbal.io.tables import write_table
from tymbal.study.experiments.performance import build_performance_table, build_working_point_table
from tymbal.study.job import redirect_output
from tymbal.study.scored import Scored

redirect_output(snakemake.log[0])
scored_samples, params = Scored(snakemake.input.scores, snakemake.input.images), snakemake.params
write_table(build_performance_table(scored_samples), snakemake.output.performance)
write_table(
    build_working_point_table(scored_samples, params.rates_khz, params.bunches, params.seed),
    snakemake.output.working_points,
)

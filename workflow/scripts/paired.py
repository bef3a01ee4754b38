"""Tabulate each student's metrics minus each baseline's."""

from tymbal.io.tables import write_table
from tymbal.study.job import redirect_output
from tymbal.study.paired import paired_table
from tymbal.study.scored import Scored

redirect_output(snakemake.log[0])
scored_samples, params = Scored(snakemake.input.scores, snakemake.input.images), snakemake.params
write_table(
    paired_table(scored_samples, params.students, params.baselines, params.bunches, params.seed), snakemake.output[0]
)

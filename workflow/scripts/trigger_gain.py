"""Tabulate each model's efficiency gain over the control cuts."""

from tymbal.io.tables import write_table
from tymbal.study.experiments.performance import HEADLINE_KHZ
from tymbal.study.gain import gain_table
from tymbal.study.job import redirect_output
from tymbal.study.scored import Scored

redirect_output(snakemake.log[0])
scored_samples, params = Scored(snakemake.input.scores, snakemake.input.images), snakemake.params
rates = sorted({*params.rates_khz, HEADLINE_KHZ})
write_table(gain_table(scored_samples, rates, params.bunches, params.seed), snakemake.output[0])

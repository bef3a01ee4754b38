"""Run one shard of the null toys."""

from tymbal.core.settings import parse_settings
from tymbal.io.arrays import write_npy
from tymbal.nplm.study_settings import NullStudy
from tymbal.nplm.toys import run_pseudo_experiments
from tymbal.study.experiments.nplm_null import create_null_samples
from tymbal.study.job import redirect_output

redirect_output(snakemake.log[0])
study = parse_settings(NullStudy, snakemake.params.settings)
shard_index, shard_count = int(snakemake.wildcards.shard) - 1, int(snakemake.wildcards.shard_count)
write_npy(
    run_pseudo_experiments(create_null_samples(study, snakemake.params.seed), study.toys, shard_index, shard_count).t,
    snakemake.output[0],
)

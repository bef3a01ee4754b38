"""Merge the toy shards, and plot the null distribution with its chi-squared fit."""

import numpy as np

from tymbal.core.settings import parse_settings
from tymbal.io.tables import write_table
from tymbal.nplm.null import compute_test_result
from tymbal.nplm.study_settings import NullStudy
from tymbal.nplm.synthetic import ORIGIN
from tymbal.operations.compare import build_null_table, save_comparison_figure
from tymbal.study.experiments.nplm_null import create_null_samples
from tymbal.study.job import redirect_output

redirect_output(snakemake.log[0])
study = parse_settings(NullStudy, snakemake.params.settings)
# Each fit has a value in one shard, and NaN in the others.
t = np.fmax.reduce([np.load(path) for path in snakemake.input])
test_result = compute_test_result(create_null_samples(study, snakemake.params.seed).widths, t[0], t[1:])
write_table(build_null_table(test_result), snakemake.output.csv)
origin = f"{ORIGIN}: {study.data:,} healthy events against {study.reference:,}"
save_comparison_figure(test_result, [], origin, snakemake.output.pdf, snakemake.output.png)

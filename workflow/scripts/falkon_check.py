"""Fit the first null toys again with Falkon."""

from tymbal.core.settings import parse_settings
from tymbal.nplm.study_settings import NullStudy
from tymbal.study.experiments.nplm_null import cross_check_with_falkon
from tymbal.study.job import redirect_output

redirect_output(snakemake.log[0])
study = parse_settings(NullStudy, snakemake.params.settings)
cross_check_with_falkon(study, snakemake.params.seed, snakemake.input.toys, snakemake.output[0])

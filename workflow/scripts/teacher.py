"""Train the teacher on the background."""

from tymbal.calo.settings import TeacherSettings
from tymbal.calo.teaching import teach_files
from tymbal.core.settings import parse_settings
from tymbal.study.job import redirect_output

redirect_output(snakemake.log[0])
settings = parse_settings(TeacherSettings, snakemake.params.settings)
teach_files([snakemake.input.train], snakemake.input.validation, snakemake.output[0], settings, snakemake.params.seed)

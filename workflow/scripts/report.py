"""Write the study as one offline page."""

from pathlib import Path

from tymbal.core.settings import parse_settings
from tymbal.study.config.settings import Study
from tymbal.study.job import redirect_output
from tymbal.study.report.page import write_report
from tymbal.study.report.results import StudyResults

redirect_output(snakemake.log[0])
results = StudyResults(parse_settings(Study, snakemake.params.config), snakemake.input)
write_report(results, Path(snakemake.params.root), snakemake.output[0])

"""Record the files that the study starts from."""

from pathlib import Path

from tymbal.io.tables import write_table
from tymbal.study.job import redirect_output
from tymbal.study.report.provenance import compute_checksums

redirect_output(snakemake.log[0])
write_table(compute_checksums(snakemake.input, Path(snakemake.params.root)), snakemake.output[0])

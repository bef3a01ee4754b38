"""List what each variant changes, and stack each changed table under the baseline's."""

from pathlib import Path

from tymbal.io.tables import write_table
from tymbal.study.experiments.variants import build_changes_table, stack_changed_tables
from tymbal.study.job import redirect_output

redirect_output(snakemake.log[0])
files, directory = snakemake.input, Path(snakemake.output.tables)
directory.mkdir()
for name, table in stack_changed_tables(files.baseline, files.variants):
    # The cells are those of written tables, and marking them again would turn negative numbers into text.
    table.write_csv(directory / name)
write_table(build_changes_table(snakemake.params.changes, files.variants), snakemake.output.changes)

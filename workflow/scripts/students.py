"""The student table."""

from tymbal.io.tables import write_table
from tymbal.study.experiments.performance import read_result_table
from tymbal.study.experiments.students import build_student_table
from tymbal.study.job import redirect_output

redirect_output(snakemake.log[0])
files = snakemake.input
table = build_student_table(read_result_table(files.performance), read_result_table(files.working_points), files.costs)
write_table(table, snakemake.output[0])

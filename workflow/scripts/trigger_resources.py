"""Plot the physics metrics against the FPGA resources."""

from tymbal.io.tables import write_table
from tymbal.plots.style import save_figure
from tymbal.plots.trigger import plot_resources, select_synthesized_models
from tymbal.study.experiments.performance import read_result_table
from tymbal.study.job import redirect_output

redirect_output(snakemake.log[0])
students = read_result_table(snakemake.input[0])
write_table(select_synthesized_models(students), snakemake.output.csv)
save_figure(plot_resources(students), snakemake.output.pdf, snakemake.output.png)

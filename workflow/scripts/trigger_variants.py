"""Each model's physics and cost, in the baseline and in the variants that change them."""

from tymbal.io.tables import write_table
from tymbal.plots.style import save_figure
from tymbal.plots.variants import plot_variants
from tymbal.study.experiments.performance import read_result_table
from tymbal.study.experiments.variants import stack_variant_tables
from tymbal.study.job import redirect_output

redirect_output(snakemake.log[0])
table = stack_variant_tables([snakemake.input.baseline], snakemake.input.variants, read_result_table).filter(
    source="measured"
)
write_table(table, snakemake.output.csv)
save_figure(plot_variants(table), snakemake.output.pdf, snakemake.output.png)

"""Signal efficiency against trigger rate."""

from tymbal.io.tables import write_table
from tymbal.plots.style import save_figure
from tymbal.plots.trigger import plot_roc_curves
from tymbal.study.experiments.performance import build_roc_curves, read_result_table
from tymbal.study.job import redirect_output
from tymbal.study.scored import Scored

redirect_output(snakemake.log[0])
scored_samples = Scored(snakemake.input.scores, snakemake.input.images)
curves = build_roc_curves(scored_samples, read_result_table(snakemake.input.working_points), snakemake.params.bunches)
write_table(curves, snakemake.output.csv)
save_figure(plot_roc_curves(curves, scored_samples.describe_origin()), snakemake.output.pdf, snakemake.output.png)

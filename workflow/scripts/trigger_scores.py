"""The distributions of the models' scores."""

from tymbal.io.tables import write_table
from tymbal.plots.style import save_figure
from tymbal.plots.trigger import plot_scores
from tymbal.study.experiments.performance import build_score_histograms
from tymbal.study.job import redirect_output
from tymbal.study.scored import Scored

redirect_output(snakemake.log[0])
scored_samples = Scored(snakemake.input.scores, snakemake.input.images)
histograms = build_score_histograms(scored_samples)
write_table(histograms, snakemake.output.csv)
save_figure(plot_scores(histograms, scored_samples.describe_origin()), snakemake.output.pdf, snakemake.output.png)

"""Plot the distributions of the background and the teacher's scores against those of real data."""

from tymbal.io.tables import write_table
from tymbal.plots.sample import plot_sample_tuning
from tymbal.plots.style import save_figure
from tymbal.study.experiments.sample_tuning import build_sample_tuning_table
from tymbal.study.job import redirect_output
from tymbal.study.scored import Scored

redirect_output(snakemake.log[0])
scored_samples = Scored(snakemake.input.scores, snakemake.input.images)
table = build_sample_tuning_table(scored_samples, snakemake.input.real, snakemake.params.seed)
write_table(table, snakemake.output.csv)
origin = (
    f"This study's test samples: {scored_samples.describe_origin()}. "
    "CMS 2017: ZeroBias data, and CMS's simulated hadronic top pairs."
)
save_figure(plot_sample_tuning(table, scored_samples.samples[1], origin), snakemake.output.pdf, snakemake.output.png)

"""Time the two-sample test against the number of events."""

from tymbal.core.settings import parse_settings
from tymbal.io.tables import write_table
from tymbal.nplm.study_settings import ScalingStudy
from tymbal.nplm.synthetic import ORIGIN
from tymbal.plots.nplm_study import plot_nplm_scaling
from tymbal.plots.style import save_figure
from tymbal.study.experiments.nplm_scaling import build_scaling_table
from tymbal.study.job import redirect_output

redirect_output(snakemake.log[0])
table = build_scaling_table(parse_settings(ScalingStudy, snakemake.params.settings), snakemake.params.seed)
write_table(table, snakemake.output.csv)
origin = f"{ORIGIN}. Converged fits by tymbal's solver on {snakemake.threads} CPU core(s)"
save_figure(plot_nplm_scaling(table, origin), snakemake.output.pdf, snakemake.output.png)

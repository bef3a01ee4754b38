"""The training, validation and test images of a sample's files."""

from tymbal.calo.samples import write_sample
from tymbal.calo.settings import SampleSettings
from tymbal.core.settings import parse_settings
from tymbal.study.job import redirect_output

redirect_output(snakemake.log[0])
write_sample(
    parse_settings(SampleSettings, snakemake.params.settings), dict(snakemake.output.items()), snakemake.params.seed
)

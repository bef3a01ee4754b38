"""Train one logic-gate student, and save its circuit."""

from pathlib import Path

from tymbal.calo.geometry import REGION_MAX
from tymbal.core.seeds import derive_seed
from tymbal.core.settings import parse_settings
from tymbal.lgn import Student, distill
from tymbal.operations.labelled import read_labelled_samples
from tymbal.study.job import redirect_output

redirect_output(snakemake.log[0])
images, scores, _ = read_labelled_samples(snakemake.input.images, snakemake.input.scores)
circuit = distill(
    images,
    scores,
    validation=read_labelled_samples(snakemake.input.validation_images, snakemake.input.validation_scores)[:2],
    settings=parse_settings(Student, snakemake.params.settings),
    seed=derive_seed(snakemake.params.seed, "student", Path(snakemake.wildcards.trained_student).suffix),
    input_bits=REGION_MAX.bit_length(),
    # Not an output of the rule, which Snakemake would delete when the job is killed.
    checkpoint=f"{snakemake.output[0]}.checkpoint",
)
circuit.save(snakemake.output[0])

"""Validate a user's circuit, and copy it to the study's models."""

from tymbal import circuit
from tymbal.calo.geometry import SHAPE
from tymbal.core.errors import require
from tymbal.study.job import redirect_output

redirect_output(snakemake.log[0])
model = circuit.load(snakemake.input[0])
require(
    model.input_shape == SHAPE,
    f"{snakemake.input[0]}: takes inputs of shape {model.input_shape}. Distil it from images of shape {SHAPE}.",
)
require(model.has_single_sum, f"{snakemake.input[0]}: has several outputs or layers. The study takes a single sum.")
model.save(snakemake.output[0])

"""Score image files with a baseline's fixed-point logic."""

from pathlib import Path

from tymbal.io.scores import write_scores
from tymbal.qnn.scoring import score_images
from tymbal.study.job import redirect_output

redirect_output(snakemake.log[0])
for images, output in zip(snakemake.input.images, snakemake.output, strict=True):
    write_scores(score_images(Path(snakemake.input.network), Path(images)), output)

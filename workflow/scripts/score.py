"""Score image files with a teacher, a circuit or a plain cut."""

from tymbal.io.scores import write_scores
from tymbal.operations.scoring import create_cut_scorer, load_python_scorer, load_scorer
from tymbal.study.job import redirect_output

redirect_output(snakemake.log[0])
if snakemake.input.model:
    model = snakemake.input.model[0]
    scorer = load_python_scorer(model) if model.endswith(".py") else load_scorer(model)
else:
    scorer = create_cut_scorer(snakemake.wildcards.scorer)
for images, output in zip(snakemake.input.images, snakemake.output, strict=True):
    write_scores(scorer(images), output)

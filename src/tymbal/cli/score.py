"""`tymbal score`."""

from pathlib import Path
from typing import Annotated

import typer

from tymbal.cli.options import InputMask, Json, Output, print_result, split_names
from tymbal.core.atomic import require_distinct_output
from tymbal.io.paths import split_object_path

app = typer.Typer()


@app.command("score")
def run_score(
    model: Annotated[Path, typer.Argument(help="A teacher or a circuit.")],
    inputs: Annotated[Path, typer.Argument(help="Images, an array with a row per event, or a table.")],
    output: Output,
    columns: Annotated[
        str | None, typer.Option(metavar="A,B", help="A table's input columns, in order. Default: the circuit's own.")
    ] = None,
    input_mask: InputMask = None,
    as_json: Json = False,
) -> None:
    """Write a model's scores of each event. They are in the teacher's units, as .npy, .h5, .csv or .parquet."""
    from tymbal.io.scores import check_scores_output, write_scores
    from tymbal.operations.scoring import count_model_outputs, load_scorer

    require_distinct_output(output, model, split_object_path(inputs)[0])
    check_scores_output(output, count_model_outputs(model))
    scorer = load_scorer(model, split_names(columns), input_mask)
    scores = scorer(inputs)
    write_scores(scores, output)
    print_result({"events": len(scores)}, as_json, f"{output}: scores of {len(scores):,} events.")

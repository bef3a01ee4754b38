"""`tymbal distill`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from tymbal.cli.options import Json, Seed, print_result, split_names
from tymbal.core.atomic import require_distinct_output
from tymbal.core.errors import require
from tymbal.io.paths import split_object_path

app = typer.Typer()

_REPORT = (
    "{output}: {comparisons:,} comparisons and {gates:,} gates, in at most {lut_bound:,} LUTs. Mean absolute error "
    "{mae:.4g} on {validation_events:,} validation events; a constant score has {constant_mae:.4g}."
)


@app.command()
def distill(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="INPUTS SCORES...", help="Images, an array or a table, then its scores: one pair for each sample."
        ),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The circuit's file, such as student.tymbal.")],
    kind: Annotated[str, typer.Option(help="compact, lgn, or clgn (for images).")] = "compact",
    max_luts: Annotated[
        int | None, typer.Option(help="Maximum LUTs of a compact circuit in Yosys. By default 2,000.")
    ] = None,
    validation_inputs: Annotated[
        list[Path] | None, typer.Option(help="Inputs that choose the round or epoch. By default a random sixth.")
    ] = None,
    validation_scores: Annotated[list[Path] | None, typer.Option(help="Their scores; one file for each.")] = None,
    columns: Annotated[
        str | None, typer.Option(metavar="A,B", help="The columns of a table to learn from. Default: its features.")
    ] = None,
    input_bits: Annotated[
        int | None, typer.Option(min=1, max=16, help="Width of an input. By default 10, or what the counts need.")
    ] = None,
    layer: Annotated[list[int] | None, typer.Option(min=1, help="Gates in each layer of an lgn or clgn.")] = None,
    levels: Annotated[int | None, typer.Option(min=1, help="Thresholds on each input of an lgn or clgn.")] = None,
    epochs: Annotated[int | None, typer.Option(min=1, help="Epochs of an lgn or clgn.")] = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Learn a circuit that gives the scores from the inputs. A killed lgn or clgn resumes when run again."""
    from tymbal.core.stored import require_replaceable
    from tymbal.hardware.lower import estimate
    from tymbal.lgn.dataset import prepare_dataset
    from tymbal.lgn.distillation import train_circuit
    from tymbal.lgn.settings import Student
    from tymbal.operations.labelled import read_labelled_samples

    validation_inputs = validation_inputs or []
    validation_scores = validation_scores or []
    require(len(files) % 2 == 0, f"{files[-1]}: has no scores. Give pairs of files: INPUTS SCORES.")
    require(
        len(validation_inputs) == len(validation_scores), "give one --validation-scores for each --validation-inputs."
    )
    input_paths = [*files[::2], *validation_inputs]
    score_paths = [*files[1::2], *validation_scores]
    require(not output.is_dir(), f"{output}: is a directory. Name a file to write.")
    require_distinct_output(output, *(split_object_path(path)[0] for path in (*input_paths, *score_paths)))
    require_replaceable(output, "circuit")
    options: dict[str, Any] = {
        "kind": kind,
        "max_luts": max_luts,
        "layers": tuple(layer) if layer else None,
        "levels": levels,
        "epochs": epochs,
    }
    settings = Student(**{name: value for name, value in options.items() if value is not None})

    inputs, scores, column_names = read_labelled_samples(input_paths, score_paths, split_names(columns))
    training_count = len(files) // 2
    validation = (inputs[training_count:], scores[training_count:]) if validation_inputs else None
    dataset = prepare_dataset(inputs[:training_count], scores[:training_count], validation, input_bits, seed)
    circuit = train_circuit(dataset, settings, seed, column_names, output.with_name(f"{output.name}.checkpoint"))
    circuit.save(output)

    summary = {
        "mae": dataset.compute_mae(circuit.raw),
        "constant_mae": dataset.compute_constant_mae(),
        "validation_events": len(dataset.validation_inputs),
        "comparisons": circuit.comparison_count,
        "gates": circuit.gate_count,
        "lut_bound": estimate(circuit).lut,
    }
    print_result(summary, as_json, _REPORT.format(output=output, **summary))

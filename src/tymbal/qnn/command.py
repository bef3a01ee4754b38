"""The command line of `python -m tymbal.qnn`. Exit status: 0 for success, 2 for invalid input, 1 for other errors."""

import argparse
import json
import sys
from pathlib import Path

from tymbal.core.errors import InputError, TymbalError
from tymbal.core.progress import configure_logging
from tymbal.core.settings import parse_settings
from tymbal.qnn.labelled import read_dataset_splits
from tymbal.qnn.settings import BaselineSettings, DenseNetworkSettings, HlsTarget
from tymbal.qnn.student import write_student


def _parse_json_settings[Settings](settings_class: type[Settings], json_text: str) -> Settings:
    """Build a `settings_class` from the JSON object `json_text`."""
    try:
        return parse_settings(settings_class, json.loads(json_text), json_text)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{json_text}: {error}. Give a JSON object with fields of {settings_class.__name__}."
        ) from error


def _run_dense(arguments: argparse.Namespace, target: HlsTarget) -> None:
    """Run the subcommand `dense`. All inputs are validated before the slow import of TensorFlow."""
    jobs = []
    for dataset_path, json_text, output_directory in arguments.network:
        settings = _parse_json_settings(DenseNetworkSettings, json_text)
        jobs.append((read_dataset_splits(Path(dataset_path), settings), settings, Path(output_directory)))

    from tymbal.qnn.qkeras.dense import write_dense_network

    for splits, settings, output_directory in jobs:
        write_dense_network(splits, settings, target, arguments.seed, output_directory)


def _run_student(arguments: argparse.Namespace, target: HlsTarget) -> None:
    """Run the subcommand `student`."""
    settings = _parse_json_settings(BaselineSettings, arguments.settings)
    write_student(arguments.train, arguments.validation, settings, target, arguments.seed, arguments.output)


def _build_parser() -> argparse.ArgumentParser:
    """Build the parser of both subcommands. Each sets `run` to its handler."""
    common_parser = argparse.ArgumentParser(add_help=False)
    common_parser.add_argument("--target", default="{}", help="a JSON object with part and clock_ns")
    common_parser.add_argument("--seed", type=int, default=0)

    parser = argparse.ArgumentParser(prog="python -m tymbal.qnn", description="Train and convert quantised networks.")
    subparsers = parser.add_subparsers(required=True)
    dense_parser = subparsers.add_parser(
        "dense", parents=[common_parser], help="pruned QKeras classifiers of integer rows"
    )
    dense_parser.add_argument(
        "--network",
        nargs=3,
        action="append",
        required=True,
        metavar=("DATA.npz", "SETTINGS", "DIRECTORY"),
        help="arrays x, y, optionally w, and the same with _validation; DenseNetworkSettings as JSON; the output "
        "directory. If DATA.npz also holds the arrays of a network.npz, that network is converted and none is trained",
    )
    dense_parser.set_defaults(run=_run_dense)

    student_parser = subparsers.add_parser(
        "student", parents=[common_parser], help="a QKeras or HGQ student of the teacher"
    )
    student_parser.add_argument("-o", "--output", type=Path, required=True, help="the output directory")
    student_parser.add_argument("--settings", default="{}", help="BaselineSettings as JSON")
    for option, purpose in (("--train", "training"), ("--validation", "validation")):
        student_parser.add_argument(
            option,
            nargs=2,
            type=Path,
            action="append",
            default=[],
            metavar=("IMAGES.h5", "SCORES.npy"),
            help=f"images and the teacher's scores, for {purpose}",
        )
    student_parser.set_defaults(run=_run_student)
    return parser


def main(argv: list[str]) -> int:
    """Run the command with the arguments `argv`, and return its exit status."""
    arguments = _build_parser().parse_args(argv)
    configure_logging()
    try:
        arguments.run(arguments, _parse_json_settings(HlsTarget, arguments.target))
    except TymbalError as error:
        print(error, file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    return 0

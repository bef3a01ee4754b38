"""`tymbal run`."""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import typer
from typer.core import TyperCommand

import tymbal

app = typer.Typer()
_PROFILE_FLAGS = ("--profile", "--workflow-profile")


def study_folder() -> Path:
    """Return the directory of the Snakefile: inside an installed package, or at the top of a checkout."""
    package = Path(tymbal.__file__).parent
    return package / "_study" if (package / "_study").is_dir() else package.parents[1]


def build_snakemake_arguments(arguments: list[str]) -> list[str]:
    """Prepend `--snakefile` to `arguments`, and resolve missing profile paths against the study directory."""
    directory = study_folder()
    tokens = []
    for token in arguments:
        tokens += token.split("=", 1) if token.partition("=")[0] in _PROFILE_FLAGS else [token]
    for index, token in enumerate(tokens[1:], 1):
        if tokens[index - 1] in _PROFILE_FLAGS and not Path(token).exists() and (directory / token).exists():
            tokens[index] = str(directory / token)
    return ["--snakefile", str(directory / "Snakefile"), *tokens]


class _PassThroughCommand(TyperCommand):
    """Keeps the arguments as typed. Snakemake needs `--` to end a list, as in `--configfile mine.yaml -- TARGET`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        super().parse_args(ctx, ["--help"] if args == ["--help"] else [])
        ctx.args = args
        return args


@app.command(cls=_PassThroughCommand)
def run(context: typer.Context) -> None:
    """Run the study in this directory. The arguments are Snakemake's: tymbal run --cores 2 --profile profiles/smoke."""
    from tymbal.io.config_file import read_config
    from tymbal.study.resume import acquire_run_lock

    parser = argparse.ArgumentParser("tymbal run", add_help=False, allow_abbrev=False)
    parser.add_argument("--configfile", "--configfiles", nargs="+", default=[])
    parser.add_argument("--directory", "-d", type=Path, default=Path())
    parser.add_argument("--ignore-incomplete", "--ii", action="store_true")
    flags = parser.parse_known_args(context.args)[0]
    # Snakemake reads these before the Snakefile can, and names neither the file nor the line that it fails on.
    for path in flags.configfile:
        read_config(path)

    command = [sys.executable, "-P", "-m", "snakemake"]
    arguments = build_snakemake_arguments(context.args)
    if acquire_run_lock(flags.directory):
        if any(flags.directory.glob(".snakemake/locks/*")):
            subprocess.run([*command, "--unlock", *arguments], capture_output=True)
        if not flags.ignore_incomplete:
            command.append("--rerun-incomplete")
    os.execv(sys.executable, [*command, *arguments])

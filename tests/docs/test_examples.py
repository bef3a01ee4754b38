"""Every example in the manual runs, in page order, in an empty directory with fixtures for the user's input files."""

import ast
import gzip
import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path

import pytest
import typer.main
import yaml
from snakemake.cli import get_argument_parser, parse_config

from tests.docs.pages import PAGES, ROOT, list_examples, list_inline_code
from tests.docs.stand_ins import provide_input_file
from tymbal.cli.main import app
from tymbal.core.errors import InputError
from tymbal.core.settings import parse_settings
from tymbal.drift.settings import Reconstruction
from tymbal.drift.simulate.settings import CosmicRunSettings
from tymbal.study.config.loading import load_study

# An example that matches one of these patterns is skipped. A tymbal command still has its options parsed.
SKIP_PATTERNS = {
    r"^tymbal monitor .*--follow": "it runs until it is stopped; tests/monitor/service runs it",
    r"kafka://": "it needs a broker; tests/monitor/service runs these commands on a mock cluster",
    r"^tymbal synth .*--tool vitis": "Vitis is licensed software",
    r"^tymbal synth .*--tool nextpnr": "its routing is slow; tests/hardware routes a small design",
    r"^sh \S+/build\.sh": "its Verilator build is slow; tests/hardware runs these scripts",
}

# Options that are added to a command, since its defaults are sized for real data. The first match counts.
FAST_OPTIONS = {
    r"^teach": "--epochs 1 --images-per-epoch 64",
    r"^distill (?!.*--kind c?lgn)": "--max-luts 40",
    r"^compare": "--toys 20 --centres 50",
    r"^drift-simulate .*run\.dat": "--seconds 5",
}

PROSE_LANGUAGES = ("", "text", "json")
STUDY_COMMAND_PREFIXES = ("snakemake ", "tymbal run ")
_FILTERS = {("cat",): bytes, ("gzip", "-c"): gzip.compress}


def is_skipped(text):
    return any(re.search(pattern, text) for pattern in SKIP_PATTERNS)


def list_rule_names():
    source = "\n".join(path.read_text() for path in [ROOT / "Snakefile", *ROOT.glob("workflow/rules/*.smk")])
    return set(re.findall(r"^ *(?:rule|checkpoint|use rule \w+ as) (\w+)", source, re.MULTILINE))


def check_study_command(text):
    """Check the arguments, profiles, config keys and rule targets of the command `text`. Return its file targets."""
    tokens = shlex.split(re.sub(r"^(snakemake|tymbal run)", "", text), comments=True)
    arguments = get_argument_parser().parse_args(["2" if token == "N" else token for token in tokens])
    for profile in arguments.profile or ():
        assert (ROOT / profile / "config.yaml").exists(), f"{profile} is not a profile"
    for name in arguments.configfile or ():
        assert Path(name).suffix in (".yaml", ".json"), f"--configfile parses {name} as a file. Put -- before targets"
    load_study(ROOT / "config", parse_config(arguments.config))
    files = [target for target in arguments.targets if "/" in target]
    # A variant's rule is VARIANT.RULE.
    rules = {target.rpartition(".")[2] for target in arguments.targets if target not in files}
    assert rules <= list_rule_names() | {"TARGET"}
    return files


def check_yaml(text):
    """Check that `text` is a study's config, or the settings of a drift-tube command."""
    values, errors = yaml.safe_load(text), []
    for settings_class in (None, Reconstruction, CosmicRunSettings):
        try:
            return parse_settings(settings_class, values) if settings_class else load_study(ROOT / "config", values)
        except InputError as error:
            errors.append(str(error))
    raise AssertionError("\n".join(errors))


class ExampleRunner:
    """Runs the examples of one page in the current directory."""

    def __init__(self, tymbal, cache_directory):
        self.tymbal = tymbal
        self.cache_directory = cache_directory
        self.namespace = {"__name__": "__main__"}

    def run_example(self, language, text):
        # A block that opens with `# NAME.yaml` or `# NAME.py` is a file that the reader saves.
        if filename_match := re.match(r"# (\w+\.(?:yaml|py))\n", text):
            Path(filename_match[1]).write_text(text)
        if language in PROSE_LANGUAGES or (is_skipped(text) and not text.startswith("tymbal ")):
            return
        {"python": self.run_python, "yaml": check_yaml, "sh": self.run_shell}[language](text)

    def provide_inputs(self, names):
        for name in names:
            provide_input_file(name, Path.cwd(), self.cache_directory)

    def run_python(self, text):
        tree = ast.parse(text)
        self.provide_inputs(node.value for node in ast.walk(tree) if isinstance(getattr(node, "value", None), str))
        exec(compile(tree, "example", "exec"), self.namespace)

    def run_shell(self, text):
        tokens = shlex.split(text, comments=True)
        self.provide_inputs(
            token.rpartition("=")[2] for previous_token, token in pairwise(tokens) if previous_token != "-o"
        )
        if text.startswith(STUDY_COMMAND_PREFIXES):
            check_study_command(text)
        elif tokens[0] == "make":
            assert re.search(rf"^{tokens[1]}:", (ROOT / "Makefile").read_text(), re.MULTILINE)
        elif "|" in tokens:
            *program, name = tokens[: tokens.index("|")]
            stdin_bytes = _FILTERS[tuple(program)](Path(name).read_bytes())
            Path("piped").write_bytes(stdin_bytes)
            with Path("piped").open("rb") as file, ExitStack() as stack:
                stack.callback(os.close, original_stdin := os.dup(0))
                stack.callback(os.dup2, original_stdin, 0)
                os.dup2(file.fileno(), 0)
                self.run_shell(shlex.join(tokens[tokens.index("|") + 1 :]))
        else:
            assert tokens[0] == "tymbal", "only tymbal's commands run. List any other in SKIP_PATTERNS, with the reason"
            self.run_command(tokens[1:], should_run=not is_skipped(text))

    def run_command(self, tokens, should_run):
        typer.main.get_command(app).commands[tokens[0]].make_context(tokens[0], tokens[1:])
        if should_run:
            fast_options = next(
                (flags for pattern, flags in FAST_OPTIONS.items() if re.search(pattern, shlex.join(tokens))), ""
            )
            result = self.tymbal(*tokens, *fast_options.split())
            assert result.status == 0, result.err


@pytest.fixture(scope="module")
def cache_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("stand-ins")


@pytest.mark.parametrize("page", PAGES)
def test_page_examples_run_in_order(page, tymbal, cache_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    runner = ExampleRunner(tymbal, cache_directory)
    inline_commands = [
        ("sh", text) for text in list_inline_code(page) if text.startswith(STUDY_COMMAND_PREFIXES) and "--cores" in text
    ]
    for language, text in [*list_examples(page), *inline_commands]:
        try:
            runner.run_example(language, text)
        except BaseException as error:
            error.add_note(f"{page}: {text}")
            raise


def test_skip_and_option_patterns_are_all_used():
    texts = [text for page in PAGES for _, text in list_examples(page)]
    commands = [text.partition("tymbal ")[2] for text in texts]
    assert not [pattern for pattern in SKIP_PATTERNS if not any(re.search(pattern, text) for text in texts)]
    assert not [pattern for pattern in FAST_OPTIONS if not any(re.search(pattern, text) for text in commands)]


def test_documented_result_files_have_rules(tmp_path):
    texts = [text for page in PAGES for text in (*list_inline_code(page), *(text for _, text in list_examples(page)))]
    default_commands = [
        text
        for text in texts
        if text.startswith(STUDY_COMMAND_PREFIXES) and "results/default" in text and "--config" not in text
    ]
    files = [file for text in default_commands for file in check_study_command(text)]
    assert files
    command = [sys.executable, "-m", "snakemake", "--snakefile", ROOT / "Snakefile", "--dry-run", "--cores", "1"]
    process = subprocess.run([*command, *files], cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout[-2000:] + process.stderr[-2000:]


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("sh", "tymbal score student.tymbal never_made.h5 -o scores.npy"),
        ("sh", "tymbal synth student.tymbal --tool vitis --no-such-option"),
        ("sh", "snakemake --cores 2 no_such_target"),
        ("sh", "snakemake --cores 2 --profile profiles/none"),
        ("sh", "snakemake --cores 2 --configfile mine.yaml students"),
        ("sh", "snakemake --cores 2 --config 'teacher={epoch: 1}'"),
        ("sh", "make nothing"),
        ("yaml", "teacher: {epoch: 1}"),
        ("python", "from tymbal.nplm import nothing"),
    ],
)
def test_example_runner_rejects_invalid_example(language, text, tymbal, cache_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(Exception, match=r"(?i)never_made|no.such|not a profile|before targets|not a setting|nothing"):
        ExampleRunner(tymbal, cache_directory).run_example(language, text)

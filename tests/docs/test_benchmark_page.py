"""The benchmark page contains the sections that the benchmarks write."""

import re

from benchmarks.harness import Row
from benchmarks.page import PAGE, format_section, replace_section
from tests.docs.pages import ROOT


def test_format_section_orients_ratio_by_unit():
    rows = [Row("Fit", "s", 0.5, "peer", 2.0), Row("Score", "events/s", 3000, "peer", 1000, "2x"), Row("Peak", "MB", 7)]
    lines = format_section("demo", "A title\n\nThe method.\n", rows).splitlines()
    assert lines[:3] == ["## A title: `demo`", "", "The method."]
    assert lines[-3:] == [
        "| Fit | s | 0.5 | peer | 2 | 4 |  |  |",
        "| Score | events/s | 3,000 | peer | 1,000 | 3 | 2x |  |",
        "| Peak | MB | 7 |  |  |  |  |  |",
    ]


def test_replace_section_changes_only_named_section():
    page = "# Speed\n\nSee `a`.\n\n## One: `a`\n\nold\n\n## Two: `b`\n\nkept\n"
    assert replace_section(page, "a", "## One: `a`\n\nnew\n") == page.replace("old", "new")
    assert replace_section(page, "c", "## Three: `c`\n") == page + "\n## Three: `c`\n"


def test_benchmark_page_has_one_section_per_benchmark():
    names = {path.stem.removeprefix("bench_") for path in ROOT.glob("benchmarks/bench_*.py")}
    # The `gpu` section exists only after that benchmark has run.
    assert {*re.findall(r"^## .*: `(\w+)`$", PAGE.read_text(), re.MULTILINE), "gpu"} == names

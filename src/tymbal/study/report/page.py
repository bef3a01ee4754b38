"""Rendering of the report as one HTML file."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from tymbal.core.atomic import write_file_atomically
from tymbal.study.report import monitoring_paper, provenance, trigger_paper
from tymbal.study.report.claims import collect_evidence, compute_verdict
from tymbal.study.report.contents import INPUTS, SECTIONS, Exhibit
from tymbal.study.report.panels import Panel, build_panel
from tymbal.study.report.results import StudyResults
from tymbal.study.report.summary import summarize_study

PAPERS = (trigger_paper.PAPER, monitoring_paper.PAPER)


@dataclass(frozen=True)
class NumberedExhibit:
    """An exhibit with its label, and the baseline's panel followed by those of the variants that change it."""

    exhibit: Exhibit
    label: str
    panels: list[Panel]


def _build_panels(exhibit: Exhibit, results: StudyResults) -> Iterator[Panel]:
    csv_path = results.files[exhibit.source_name or exhibit.name]
    yield build_panel(exhibit, csv_path)
    # An exhibit with a `source_name` shows published numbers, which no variant changes.
    if "variants" in results.files and not exhibit.source_name:
        result = f"{csv_path.parent.name}/{csv_path.name}"
        for variant in results.read_table("variants").filter(result=result)["variant"]:
            yield build_panel(exhibit, csv_path.parents[1] / "variants" / variant / result, variant)


def _number_exhibits(results: StudyResults) -> dict[str, NumberedExhibit]:
    counts: Counter[str] = Counter()
    numbered_exhibits = {}
    for exhibit in (*(exhibit for section in SECTIONS.values() for exhibit in section), INPUTS):
        if (exhibit.source_name or exhibit.name) in results.files:
            counts[kind := "Table" if exhibit.view else "Figure"] += 1
            numbered_exhibits[exhibit.name] = NumberedExhibit(
                exhibit, f"{kind} {counts[kind]}", list(_build_panels(exhibit, results))
            )
    return numbered_exhibits


def write_report(results: StudyResults, root: Path, path: str | Path) -> None:
    """Render `results` and write the page to `path`. `root` is the directory of the Snakefile."""
    numbered_exhibits = _number_exhibits(results)
    sections = {
        title: [numbered_exhibits[exhibit.name] for exhibit in exhibits if exhibit.name in numbered_exhibits]
        for title, exhibits in SECTIONS.items()
    }
    papers = [(paper, [(claim, collect_evidence(claim, results)) for claim in paper.claims]) for paper in PAPERS]
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("report.html.jinja").render(
        preset=results.config.preset,
        is_smoke_study=results.is_smoke_study,
        date=f"{datetime.now(UTC):%Y-%m-%d}",
        summary=summarize_study(results),
        papers=papers,
        verdict_counts=Counter(
            compute_verdict(evidence) for _, claims in papers for _, evidence in claims
        ).most_common(),
        compute_verdict=compute_verdict,
        numbered_exhibits=numbered_exhibits,
        sections={title: items for title, items in sections.items() if items},
        run_description=provenance.describe_run(results),
        environments=provenance.list_environment_packages(root / "envs"),
        config=provenance.format_config(results.config, root / "config"),
    )
    with write_file_atomically(path) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8")

"""The report in a real browser."""

import csv
import hashlib
import shutil
from contextlib import contextmanager

import polars as pl
import pytest
import yaml
from playwright.sync_api import expect, sync_playwright

from tests.study.report.synthetic_results import ROOT, create_results, create_tables, write_tables
from tymbal.study.config.loading import load_study
from tymbal.study.report.page import write_report
from tymbal.study.report.provenance import compute_checksums, format_config

MARKUP = """</script><img src=x onerror="document.title='run'">, "$é$" {{ 7 * 7 }}"""


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@contextmanager
def open_page(browser, path, **options):
    """Open `path` offline and yield the page. Assert that it requests no other file and logs no error."""
    context = browser.new_context(offline=True, **options)
    errors = []
    page = context.new_page()
    page.on(
        "request", lambda request: request.url.startswith(("data:", "blob:", path.as_uri())) or errors.append(request)
    )
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))
    page.goto(path.as_uri())
    yield page
    context.close()
    assert not errors


def assert_page_complete(page):
    assert page.evaluate("document.images.length && [...document.images].every(image => image.naturalWidth > 0)")
    internal_links = "[...document.querySelectorAll('a[href^=\"#\"]')]"
    assert page.evaluate(f"{internal_links}.filter(link => !document.getElementById(link.hash.slice(1))).length") == 0
    for selector in ("figcaption", ".origin", ".numbers"):
        assert page.locator(f"figure > {selector}").count() == page.locator("figure").count()
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.fixture(scope="module")
def report_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp("results")
    tables = create_tables()
    tables["paired"] = tables["paired"].with_columns(origin=pl.lit(MARKUP))
    tables["trigger_roc"] = tables["trigger_roc"].with_columns(origin=pl.lit(f"{MARKUP}\nsecond line"))
    tables["inputs"] = tables["inputs"].with_columns(file=pl.lit(MARKUP))
    tables["variants"] = pl.DataFrame({"variant": "small", "changes": MARKUP, "result": ["tables/students.csv"]})
    write_tables(directory / "variants/small", {"students": tables["students"].with_columns(lut=123)})
    write_report(
        create_results(directory, tables, MARKUP, dqm={"files": {"origin": MARKUP}}), ROOT, directory / "report.html"
    )
    return directory / "report.html"


@pytest.mark.parametrize("width", [375, 1280])
def test_report_is_complete_and_escapes_user_text(browser, report_path, width):
    with open_page(browser, report_path, viewport={"width": width, "height": 800}) as page:
        assert_page_complete(page)
        for selector in ("#paired .origin", "#trigger_roc .origin", "#inputs .view", "#variants .view"):
            expect(page.locator(selector)).to_contain_text(MARKUP)
        assert yaml.safe_load(page.locator("#config").text_content())["dqm"]["files"]["origin"] == MARKUP
        assert (page.title(), page.locator(".warning").count()) == ("Tymbal study: default", 0)


def test_report_shows_variant_below_baseline(browser, report_path):
    with open_page(browser, report_path) as page:
        expect(page.locator("#students > .view")).to_contain_text("3,000 ± 30")
        expect(page.locator("#students .variant .view")).to_contain_text("123 ± 30")
        assert page.locator(".variant").count() == 1


def test_report_displays_and_downloads_all_rows(browser, report_path):
    source = report_path.parent / "figures/trigger_roc.csv"
    with open_page(browser, report_path) as page, source.open(newline="", encoding="utf-8") as file:
        container = page.locator("#trigger_roc .numbers")
        container.locator("summary").click()
        for row_count in (1025, 1500):
            container.get_by_role("button").click()
            expect(container.locator("tbody tr")).to_have_count(row_count)
        expect(container.get_by_role("button")).to_be_hidden()
        cells = container.evaluate(
            "part => [...part.querySelectorAll('tbody tr')].map(row => [...row.cells].map(cell => cell.textContent))"
        )
        for displayed_row, file_row in zip(cells, list(csv.reader(file))[1:], strict=True):
            assert (displayed_row[::2], float(displayed_row[1])) == (
                file_row[::2],
                pytest.approx(float(file_row[1]), rel=1e-5),
            )
        with page.expect_download() as download:
            container.get_by_role("link").click()
        assert (download.value.suggested_filename, download.value.path().read_bytes()) == (
            source.name,
            source.read_bytes(),
        )


@pytest.mark.study
def test_smoke_report_contains_all_results_and_a_warning(browser):
    if not (smoke_directory := ROOT / "results/test").exists():
        pytest.skip("`make test` has not run the smoke study")
    with open_page(browser, smoke_directory / "report.html") as page:
        assert_page_complete(page)
        expect(page.locator(".warning")).to_contain_text("numbers mean nothing")
        assert set(page.locator(".verdict").all_text_contents()) == {"Cannot be shown"}
        exhibit_names = set(page.evaluate("[...document.querySelectorAll('figure')].map(figure => figure.id)"))
        # The figure drift_reconstruction has all rows of the table drift_stubs.
        assert {
            path.stem for kind in ("figures", "tables") for path in (smoke_directory / kind).glob("*.csv")
        } - exhibit_names == {"drift_stubs"}
        provenance_text = page.locator("#provenance").text_content()
    digest = hashlib.sha256((ROOT / "resources/deposits/hard_qcd.npz").read_bytes()).hexdigest()
    for expected_text in (digest, "Yosys 0.", "torch==", "qkeras==", "hgq2==", "seed is 0"):
        assert expected_text in provenance_text
    assert (smoke_directory / "report.html").stat().st_size < 5e6


@pytest.mark.parametrize(
    "overrides",
    [
        {"preset": "full"},
        {"preset": "paper", "baselines": None},
        {"preset": "smoke", "seed": 4, "students": {"clgn": None}, "trigger": {"signals": ["higgs_bb"]}},
        {"variants": {"small": {"students": {"lgn": None}}}},
    ],
)
def test_format_config_round_trips(overrides):
    study = load_study(ROOT / "config", overrides)
    assert load_study(ROOT / "config", yaml.safe_load(format_config(study, ROOT / "config"))) == study


def test_compute_checksums_returns_sha256_and_relative_paths(tmp_path):
    (tmp_path / "abc").write_text("abc")
    # The test vector of FIPS 180-2.
    digest = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
    assert compute_checksums([tmp_path / "abc"], tmp_path).rows() == [("abc", 3, digest)]

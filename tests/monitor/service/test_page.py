"""The page in a real browser."""

import http.server
import io
import re
import shutil
import threading
import time
from datetime import datetime

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.monitor.service.harness import BATCH_SIZE, FAULT_NAME, INSTRUCTION, generate_events, wait_until
from tymbal.drift.simulate.run import simulate_run
from tymbal.monitor.calibrate import calibrate
from tymbal.monitor.calibrate_histograms import calibrate_histograms
from tymbal.monitor.settings import CalibrationSettings

DISABLED_FEATURES = "gpu quic background-networking component-update sync"
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    if not (executable := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        flags = ["--no-first-run", *(f"--disable-{name}" for name in DISABLED_FEATURES.split())]
        yield playwright.chromium.launch(executable_path=executable, args=flags)


@pytest.fixture
def page(browser):
    """Yield a page, and fail on any page error, script dialog or non-loopback request."""
    page = browser.new_page(viewport={"width": 1280, "height": 720})
    errors = []
    page.on("pageerror", errors.append)
    page.on("dialog", errors.append)
    page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or errors.append(request.url))
    # The page polls four times as often.
    page.add_init_script("{ const original = setTimeout; setTimeout = (call, delay) => original(call, delay / 4); }")
    yield page
    page.close()
    assert not errors


def confirm_dialog(page, answer=None):
    if answer is not None:
        page.fill("#answer", answer)
    page.click("#confirm")


def get_card(page, name):
    return page.locator(f'#chambers [data-name="{name}"]')


def get_definition(container, term):
    return container.locator(f'dt:text-is("{term}") + dd')


def press_button(page, button, answer=""):
    """Activate `button`, type `answer` and confirm the dialog, using only the keyboard."""
    button.press("Enter")
    page.keyboard.type(answer)
    page.keyboard.press("Enter")
    expect(page.locator("#dialog")).to_be_hidden()


def download_table(page, link_name):
    with page.expect_download() as download:
        page.get_by_role("link", name=link_name, exact=True).click()
    return pl.read_csv(io.BytesIO(download.value.path().read_bytes()))


def feed_words(monitor, words):
    with monitor.source.open("ab") as file:
        words.tofile(file)
    wait_until(lambda: monitor.view["source"]["bytes"] == monitor.source.stat().st_size)


def test_page_displays_alarms_controls_and_connection_loss(page, start_monitor, shifted_calibration):
    monitor = start_monitor()
    headline = page.locator("#headline")
    monitor.feed_events(generate_events(1000, 3))
    page.goto(monitor.url)
    expect(headline).to_have_text("No alarm")
    expect(page.locator("#histograms figcaption")).to_have_text(["x", "y"])

    monitor.feed_events(generate_events(500, 4, 10, shift=3))
    card = get_card(page, 1)
    expect(headline).to_have_text("ALARM: chamber 1")
    expect(page.locator("#chambers .state")).to_have_text(["ALARM", "Good"])
    expect(page.locator("#history circle")).to_have_count(15)
    expect(card.locator(".diagnosis")).to_have_text(FAULT_NAME)
    expect(card.locator(".instruction")).to_have_text(INSTRUCTION)
    expect(card.locator("figure.moved figcaption")).to_have_text("x ▲")

    card.get_by_role("button", name="Acknowledge").click()
    confirm_dialog(page, "<i>seen</i>")
    expect(headline).to_have_text("Acknowledged alarm: chamber 1")
    expect(page.locator("#entries li").first).to_contain_text("<i>seen</i>")

    page.click("#recalibrate")
    confirm_dialog(page, "absent.cal")
    expect(page.locator("#refusal")).to_contain_text("absent.cal: no such file")
    confirm_dialog(page, str(shifted_calibration))
    expect(headline).to_have_text("Waiting for a batch")
    monitor.feed_events(generate_events(200, 5, 15, shift=3))
    expect(headline).to_have_text("No alarm")

    page.click("#run")
    confirm_dialog(page)
    expect(headline).to_have_text("No run: nothing is judged")
    page.click("#run")
    confirm_dialog(page, "night")
    expect(page.locator("#facts")).to_contain_text("night")

    monitor.monitor.reader.silence_s = 0.1
    expect(headline).to_have_text("ALARM: silent source")
    expect(page.locator("#chambers .state")).to_have_text(["No data"] * 2)
    monitor.close()
    expect(headline).to_contain_text("No contact with the monitor")


def test_page_masks_clicked_cell_with_token(page, start_monitor, raw_calibration, words):
    monitor = start_monitor(raw_calibration, server_options={"token": "a-token-of-the-shift"})
    monitor.source.write_bytes(words[words >> 49 & 4095 != 3].tobytes())
    page.goto(monitor.url)
    expect(page.locator("#maps .cell")).to_have_count(256)
    cell = page.locator('[data-cell="0,4,0"]')
    expect(cell.locator("rect")).to_have_attribute("fill", "rgb(40 140 255)")
    page.locator('[data-cell="0,1,0"]').focus()
    for key in ("ArrowRight", "ArrowDown", "ArrowDown", "ArrowDown", "ArrowLeft", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#question")).to_contain_text("Mask chamber 0, layer 4, wire 0?")
    page.keyboard.press("Escape")
    cell.click()
    confirm_dialog(page)
    expect(page.locator("#refusal")).to_contain_text("need the token")
    page.fill("#token", monitor.token)
    confirm_dialog(page)
    expect(cell.locator("text")).to_have_text("×")  # noqa: RUF001
    assert monitor.view["masks"] == [[0, 4, 0]]
    expect(get_card(page, 0).locator(".latest")).to_contain_text("masks leave")


def test_page_explains_dead_channels_and_masks_them_in_one_action(page, start_monitor, raw_calibration):
    words = np.asarray(simulate_run(50, 2).words)
    # Bits 49 to 60 of a hit give its board and channel. Channels 20 to 23 of board 0 die after 10 s.
    is_dead = np.isin(words >> 49 & 4095, range(20, 24)) & (np.arange(len(words)) > len(words) // 5)
    parts = np.array_split(words[~is_dead], 25)
    monitor = start_monitor(raw_calibration)
    page.goto(monitor.url)
    card = get_card(page, 0)
    while monitor.states[0] != "alarm":
        feed_words(monitor, parts.pop(0))
    press_button(page, card.get_by_role("button", name="Acknowledge"), "seen")
    feed_words(monitor, np.concatenate(parts[:-4]))

    expect(get_definition(card, "Readout")).to_have_text("board 0, channels 20\N{EN DASH}23")
    expect(get_definition(card, "Cells")).to_have_text("; ".join(f"layer {layer}, wire 5" for layer in range(1, 5)))
    expect(card.locator(".state")).to_have_text("Acknowledged")
    assert 5 < float(get_definition(card, "Since").inner_text().split()[0]) < 15
    assert float(get_definition(card, "Test").inner_text().split()[-1]) < 1e-4
    expect(card.locator(".diagnosis")).to_have_text("dead")
    expect(card.locator(".instruction")).to_contain_text("Check")
    expect(card.locator(".plot .cell.moved")).to_have_count(4)

    press_button(page, card.get_by_role("button", name="Mask these 4 channels"))
    expect(page.locator("#maps .cell.masked")).to_have_count(4)
    feed_words(monitor, np.concatenate(parts[-4:]))
    expect(card.locator(".state")).to_have_text("Good")
    assert [alarm["ended"]["recovered"] for alarm in monitor.view["alarms"]] == [False]
    expect(page.locator("body")).not_to_contain_text("Recovered")
    page.get_by_role("button", name="Alarm 1").click()
    expect(page.locator("#review .cell.moved")).to_have_count(4)


def test_page_reviews_cleared_alarm_after_restart(page, start_monitor, table):
    monitor = start_monitor()
    # One chunk holds the start and the end of the fault.
    monitor.feed_events(pl.read_csv(table))
    monitor.send_control("acknowledge", chamber=1, comment="<b>seen</b>")
    monitor.send_control("stop")
    monitor.send_control("start", name="second")
    monitor.feed_events(generate_events(3000, 6))
    monitor = start_monitor()
    page.goto(monitor.url)
    expect(page.locator("#headline")).to_have_text("No alarm")
    expect(page.locator("#history .run")).to_have_text(["run-1", "second"])
    expect(page.locator("#history .boundary")).to_have_count(2)
    expect(page.locator("#history .tick")).to_contain_text(["40 s", "80 s", "20 s"])
    page.get_by_role("button", name="Alarm 1").press("Enter")
    review = page.locator("#review")
    expect(get_definition(review, "Outcome")).to_contain_text("Recovered")
    expect(get_definition(review, "Acknowledged")).to_contain_text("<b>seen</b>")
    expect(review.locator("figcaption")).to_have_text(["x ▲", "y"])
    histogram = page.request.get(f"{monitor.url}api/alarms/1").json()["plots"]["histograms"]["x"]
    # A shift of 3 sigma puts over half of the events in the last bin.
    assert histogram["recent"][-1] > 0.4 > 0.02 > histogram["reference"][-1]


def test_page_downloads_ranges_of_every_run_without_state_directory(page, start_monitor):
    monitor = start_monitor(has_state=False)
    page.goto(monitor.url)
    monitor.feed_events(generate_events(1000, 3))
    end_time_s = time.time()
    press_button(page, page.locator("#run"))
    expect(page.locator("#run")).to_have_text("Start a run")
    press_button(page, page.locator("#run"), "second")
    monitor.feed_events(generate_events(500, 4))
    first_ranges = download_table(page, "run-1")
    assert first_ranges["run", "chamber", "quality"].rows() == [("run-1", 0, "good"), ("run-1", 1, "good")]
    start_s, end_s = (datetime.fromisoformat(first_ranges[name][0]).timestamp() for name in ("start_utc", "end_utc"))
    assert (end_s, end_s - start_s) == (pytest.approx(end_time_s, abs=3), pytest.approx(10, abs=1))
    assert download_table(page, "All runs")["run"].to_list() == ["run-1", "run-1", "second", "second"]


@pytest.mark.parametrize("control", ["stop", "calibration"])
def test_page_does_not_label_interrupted_alarm_as_recovered(page, start_monitor, shifted_calibration, control):
    monitor = start_monitor()
    monitor.feed_events(generate_events(510, 3, shift=3))
    monitor.send_control(control, **{"path": str(shifted_calibration)} if control == "calibration" else {})
    page.goto(monitor.url)
    expect(get_card(page, 1).locator(".state")).to_have_text("Ended")
    expect(get_card(page, 1)).to_contain_text("The fault may persist")
    expect(page.locator("body")).not_to_contain_text("Recovered")
    assert pl.read_csv(monitor.state / "runs/run-1.csv").filter(quality="bad")["ending"].item() != "recovered"


@pytest.mark.parametrize(("button_name", "expected_state"), [("Mask column x", "Good"), ("Mask chamber 1", "Masked")])
def test_page_masks_part_of_table_across_restart(page, start_monitor, button_name, expected_state):
    monitor = start_monitor()
    monitor.feed_events(generate_events(500, 3, shift=3))
    page.goto(monitor.url)
    card = get_card(page, 1)
    press_button(page, card.get_by_role("button", name=button_name))
    monitor = start_monitor()
    monitor.feed_events(generate_events(1000, 4, 5, shift=3))
    page.goto(monitor.url)
    expect(card.locator(".state")).to_have_text("Ended")
    press_button(page, card.get_by_role("button", name="Acknowledge"))
    expect(card.locator(".state")).to_have_text(expected_state)
    page.select_option("#shown", "1")
    press_button(page, page.get_by_role("button", name="Unmask"))
    monitor.feed_events(generate_events(500, 5, 15, shift=3))
    expect(page.locator("#alarm-rows tr")).to_have_count(2)
    good_ranges = download_table(page, "run-1").filter(chamber=1, quality="good")
    assert set(good_ranges["masks"]) == ({"column x"} if expected_state == "Good" else set())


def test_page_accepts_new_condition_that_persists_across_restart(page, start_monitor):
    monitor = start_monitor()
    monitor.feed_events(pl.concat([generate_events(1000, 3), generate_events(3000, 4, 10, shift=3)]))
    page.goto(monitor.url)
    expect(page.locator("#headline")).to_have_text("ALARM: chamber 1")
    page.click("#accept")
    assert float(page.input_value("#answer")) == pytest.approx(10, abs=1.5)
    confirm_dialog(page, "500")
    expect(page.locator("#refusal")).to_contain_text("Choose a longer one")
    confirm_dialog(page, "11")
    expect(get_card(page, 1).locator(".state")).to_have_text("Ended")
    monitor = start_monitor()
    monitor.send_control("acknowledge", chamber=1)
    monitor.feed_events(generate_events(1000, 5, 40, shift=3))
    assert monitor.states == ["good", "good"]
    monitor.feed_events(generate_events(1000, 6, 50, shift=-3))
    assert monitor.states[1] == "alarm"


def test_page_shows_data_age_across_restart_and_disconnection(page, start_monitor):
    def wait_for_age(min_age_s):
        wait_until(lambda: (match := re.fullmatch(r"(\d+) s ago", age.inner_text())) and int(match[1]) >= min_age_s, 5)

    monitor = start_monitor()
    age = get_definition(page, "Last data")
    page.goto(monitor.url)
    expect(age).to_have_text("none yet")
    monitor.feed_events(generate_events(200, 3))
    monitor.monitor.controller.last_data_unix_time_s -= 60
    monitor = start_monitor()
    monitor.send_control("stop")
    monitor.send_control("start")
    page.goto(monitor.url)
    wait_for_age(60)
    monitor.close()
    expect(page.locator("#headline")).to_contain_text("No contact")
    wait_for_age(int(age.inner_text().split()[0]) + 1)


def test_page_shows_no_data_for_dead_chamber(page, start_monitor):
    monitor = start_monitor()
    monitor.feed_events(generate_events(3000, 3).filter((pl.col("chamber") == 0) | (pl.col("time_s") < 10)))
    page.goto(monitor.url)
    expect(page.locator("#headline")).to_have_text("ALARM: chamber 1")
    expect(get_card(page, 1).locator(".latest")).to_have_text("No data")
    expect(get_card(page, 1).locator(".counts text")).to_contain_text(["observed", "0", "expected"])
    expect(page.locator("#histograms .no-data")).to_have_count(2)
    expect(page.locator("#histograms path.recent")).to_have_count(0)
    page.select_option("#shown", "0")
    expect(page.locator("#histograms path.recent")).to_have_count(2)


@pytest.mark.parametrize("is_sent", [False, True])
def test_page_does_not_execute_cancelled_control(page, start_monitor, is_sent):
    monitor = start_monitor()
    page.goto(monitor.url)
    if is_sent:
        # The loop becomes busy just after it was found ready.
        page.route("**/api/ready", lambda route: route.fulfill(json={}))
    page.get_by_role("button", name="Stop the run").click()
    may_continue = threading.Event()
    wait_until(monitor.monitor.submit_query(lambda _: may_continue.wait(30)).running)
    confirm_dialog(page)
    expect(page.locator("#progress")).to_be_visible()
    queued_requests = monitor.monitor._requests
    page.wait_for_timeout(300)
    page.click("#cancel")
    page.wait_for_timeout(300)
    assert queued_requests.qsize()
    may_continue.set()
    monitor.send_control("acknowledge-all")
    assert monitor.view["run"]["active"]


def test_page_sorts_96_groups_by_severity_and_formats_ticks(page, start_monitor, tmp_path):
    def generate_modules(row_count, seed):
        rng = np.random.default_rng(seed)
        names = [f"<i>{index % 96}" for index in range(row_count)]
        return pl.DataFrame({"chamber": names, "temperature": rng.normal(293.15, 0.05, row_count)})

    calibrate([generate_modules(96 * 300, 0)], settings=CalibrationSettings(batch_size=BATCH_SIZE)).save(tmp_path / "c")
    monitor = start_monitor(tmp_path / "c")
    shifts = pl.col("chamber").replace_strict({"<i>90": 0.2, "<i>17": 0.04}, default=0.0)
    monitor.feed_events(generate_modules(96 * 200, 1).with_columns(pl.col("temperature") + shifts))
    page.goto(monitor.url)
    expect(page.locator("#headline")).to_have_text("ALARM: chambers <i>90, <i>17")
    tiles = page.locator("#tiles button")
    expect(tiles).to_have_count(96)
    assert tiles.all_text_contents()[:3] == ["<i>90 ALARM", "<i>17 ALARM", "<i>0 Good"]
    expect(page.locator("#chambers .card")).to_have_count(4)
    tiles.last.press("Enter")
    expect(page.locator("#shown")).to_have_value("<i>95")
    expect(tiles.last).to_be_focused()
    expect(page.locator("#histograms .tick")).to_contain_text(["293.1", "293.2"])
    page.locator("#entries").scroll_into_view_if_needed()
    assert page.evaluate("scrollY") > 0
    expect(page.locator("#headline")).to_be_in_viewport(ratio=1)
    press_button(page, page.locator("#acknowledge-all"))
    expect(page.locator("#headline")).to_contain_text("Acknowledged alarm")


def test_page_shows_2d_histogram_snapshot_of_ended_alarm(page, start_monitor, tmp_path):
    counts = np.random.default_rng(0).poisson(200, (130, 18, 14))
    calibrate_histograms([counts[:120]]).save(tmp_path / "maps.tymbal")
    counts[[122, 129], 3:5, 7] = 0
    (tmp_path / "live").mkdir()
    np.save(tmp_path / "live/maps.npy", counts[120:])
    monitor = start_monitor(tmp_path / "maps.tymbal")
    page.goto(monitor.url)
    expect(page.locator("#alarm-rows tr")).to_have_count(2)
    expect(page.locator("#headline")).to_have_text("ALARM: histogram")
    expect(page.locator("#chambers .diagnosis")).to_contain_text("dead")
    expect(page.locator("#histograms .bin")).to_have_count(18 * 14)
    expect(page.locator("#chambers .bin.moved")).to_have_count(2)
    page.get_by_role("button", name="Alarm 1").click()
    expect(page.locator("#review .bin")).to_have_count(18 * 14)
    expect(page.locator("#review .bin.moved title")).to_contain_text(["bin 3, 7: 0,", "bin 4, 7: 0,"])
    page.keyboard.press("Escape")
    press_button(page, page.get_by_role("button", name="Mask histogram"))
    np.save(tmp_path / "live/more.npy", counts[122:123])
    wait_until(lambda: monitor.view["source"]["rows"] == 11)
    assert monitor.states == ["interrupted"]


def test_cross_origin_page_cannot_frame_monitor_or_use_controls(page, start_monitor):
    monitor = start_monitor()
    foreign_html = f"""<iframe src="{monitor.url}"></iframe><iframe name="sink"></iframe>
        <form method="post" enctype="text/plain" target="sink" action="{monitor.url}api/stop"></form>"""

    class ForeignPageHandler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(foreign_html.encode())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), ForeignPageHandler) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{site.server_port}/")
        site.shutdown()
    assert not page.frames[1].url.startswith(monitor.url)
    with page.expect_response("**/api/stop") as response:
        page.evaluate("document.forms[0].submit()")
    assert response.value.status == 403
    page.evaluate(
        """url => Promise.allSettled([
            fetch(url, {method: "POST", mode: "no-cors", body: "{}"}),
            fetch(url, {method: "POST", headers: {"Content-Type": "application/json"}, body: "{}"}),
        ])""",
        f"{monitor.url}api/stop",
    )
    assert monitor.view["run"]["active"]

"""The webhook against a server on loopback, the exit status, and the alert rules in Prometheus."""

import json
import re
import shutil
import subprocess
import threading
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest.mock import patch

import psutil
import pytest
import requests
import yaml

from tests.monitor.service.harness import FAULT_NAME, generate_events, parse_json_lines, wait_until
from tymbal.monitor.service import webhook

RULES_PATH = Path(__file__).parents[3] / "resources/prometheus_rules.yml"
SECRET = "T0PSECRET"
requires_prometheus = pytest.mark.skipif(
    not (shutil.which("prometheus") and shutil.which("promtool")), reason="Prometheus is not installed"
)


class AlertHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        alert = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.may_respond.wait()
        status = self.server.statuses.pop(0) if self.server.statuses else 200
        if status == 200:
            self.server.alerts.append(alert)
        if status:
            self.send_response(status)
            self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def bypass_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def server(monkeypatch):
    """Yield a server that responds with `statuses` (None closes the connection), and then collects `alerts`."""
    monkeypatch.setattr(webhook, "FIRST_RETRY_DELAY_S", 0.01)
    monkeypatch.setattr(webhook, "MAX_RETRY_DELAY_S", 0.05)
    with ThreadingHTTPServer(("127.0.0.1", 0), AlertHandler) as http_server:
        http_server.url = f"http://user:{SECRET}@127.0.0.1:{http_server.server_port}/{SECRET}?token={SECRET}"
        http_server.statuses = []
        http_server.alerts = []
        http_server.may_respond = threading.Event()
        http_server.may_respond.set()
        threading.Thread(target=http_server.serve_forever, args=(0.01,)).start()
        yield http_server
        http_server.may_respond.set()
        http_server.shutdown()


def test_webhook_retries_in_order_and_never_logs_its_url(tymbal, server, calibration, table, tmp_path):
    server.statuses = [503, None, 429]
    result = tymbal("monitor", calibration, table, "--webhook", server.url, "--state", tmp_path)
    assert result.status == 0
    journal = parse_json_lines((tmp_path / "journal.jsonl").read_text())
    start, *changes, end = server.alerts
    assert start["verdict"] == next(record for record in journal if record["alarm"])
    assert (start["event"], start["chamber"], end["event"], end["chamber"]) == ("start", 1, "end", 1)
    assert {alert["event"] for alert in changes} <= {"change"}
    logged_texts = [entry["text"] for entry in parse_json_lines((tmp_path / "log.jsonl").read_text())]
    assert [alert["text"] for alert in server.alerts] == [text for text in logged_texts if "in chamber 1" in text]
    assert "failed (status 503)" in result.err
    assert SECRET not in result.out + result.err
    assert not [path for path in tmp_path.glob("*.*") if SECRET.encode() in path.read_bytes()]


def test_webhook_receives_a_change_of_diagnosis_and_a_silence(server, start_monitor):
    monitor = start_monitor(webhook_url=server.url)
    monitor.feed_events(generate_events(1000, 1, shift=3))
    monitor.feed_events(generate_events(1000, 2, start_s=10, shift=-3))
    wait_until(lambda: any("shifted" in alert["text"] for alert in server.alerts))
    start, *_, change = server.alerts
    assert (start["event"], start["verdict"]["diagnosis"], change["event"]) == ("start", [FAULT_NAME], "change")
    monitor.monitor.reader.silence_s = 0
    wait_until(lambda: server.alerts[-1]["chamber"] is None)
    assert server.alerts[-1]["verdict"]["diagnosis"] == ["silent"]
    assert len({alert["id"] for alert in server.alerts}) == len(server.alerts)


def test_webhook_receives_a_suspension_and_its_end(server, start_monitor, monkeypatch):
    monkeypatch.setattr("tymbal.monitor.service.loop._RETRY_INTERVAL_S", 0.02)
    monitor = start_monitor(webhook_url=server.url)
    with patch.object(monitor.monitor.reader.source, "read", side_effect=OSError("Stale file handle")):
        wait_until(lambda: server.alerts)
    wait_until(lambda: len(server.alerts) == 2)
    assert [alert["event"] for alert in server.alerts] == ["start", "end"]
    assert "Stale file handle" in server.alerts[0]["text"]


def test_unresponsive_webhook_does_not_block_monitor(server, start_monitor):
    server.may_respond.clear()
    monitor = start_monitor(webhook_url=server.url)
    monitor.feed_events(generate_events(1000, 1, shift=3))
    monitor.feed_events(generate_events(4000, 2, start_s=10))
    assert monitor.states == ["good", "recovered"]
    assert monitor.view["webhook_pending"] >= 2
    server.may_respond.set()
    wait_until(lambda: not monitor.view["webhook_pending"])
    assert [alert["event"] for alert in server.alerts if alert["event"] != "change"] == ["start", "end"]


def test_webhook_posts_undelivered_alerts_once_after_restart(tymbal, server, calibration, table, tmp_path, monkeypatch):
    arguments = ("monitor", calibration, table, "--state", tmp_path, "--webhook", server.url)
    server.statuses = [500] * 1000
    with monkeypatch.context() as patcher:
        patcher.setattr(webhook, "FLUSH_TIMEOUT_S", 0.05)
        patcher.setattr(webhook, "MAX_RETRY_DELAY_S", 60)
        patcher.setattr(webhook, "FIRST_RETRY_DELAY_S", 60)
        assert "has not received" in tymbal(*arguments).err
    wait_until(lambda: len(server.statuses) < 1000)
    server.statuses = []
    for _ in range(2):
        assert tymbal(*arguments).status == 0
        assert [alert["event"] for alert in server.alerts if alert["event"] != "change"] == ["start", "end"]


def test_webhook_drops_rejected_alerts_and_the_oldest_of_a_full_queue(server, monkeypatch):
    monkeypatch.setattr(webhook, "MAX_PENDING_COUNT", 3)
    server.statuses = [404]
    with closing(webhook.Webhook(server.url)) as sender:
        with sender._condition:
            for number in range(5):
                sender.enqueue_alert({"id": number})
        sender.flush_alerts()
        assert (server.alerts, sender.dropped_count) == ([{"id": 3}, {"id": 4}], 3)


@pytest.mark.parametrize("template", ["127.0.0.1/{}", "ftp://127.0.0.1/{}", "http://127.0.0.1:{}", "http:///{}"])
def test_monitor_rejects_invalid_webhook_url_without_logging_it(tymbal, calibration, table, template):
    result = tymbal("monitor", calibration, table, "--webhook", template.format(SECRET))
    assert result.status == 2
    assert "not a valid URL" in result.err
    assert SECRET not in result.err


@pytest.mark.parametrize(("shift", "expected_status"), [(0, 0), (3, 3)])
def test_fail_on_alarm_sets_the_exit_status(tymbal, calibration, tmp_path, shift, expected_status):
    generate_events(1000, 1, shift=shift).write_csv(tmp_path / "events.csv")
    assert tymbal("monitor", calibration, tmp_path / "events.csv", "--fail-on-alarm").status == expected_status


# For each rule, series at one sample a minute that stay healthy for 20 minutes, and then show the problem.
RULE_SERIES = {
    "TymbalChamberAlarm": {"tymbal_alarm": "0x20 1x20"},
    "TymbalAlarmUnacknowledged": {"tymbal_unacknowledged": "0x14 1x5 1x20"},
    "TymbalSourceLost": {"tymbal_source_silent": "0x20 1x20"},
    "TymbalMonitorDown": {"up": "1x20 0x20"},
    "TymbalMonitorStalled": {"tymbal_heartbeat_timestamp_seconds": "0+60x20 1200x20"},
    "TymbalMonitorSuspended": {"tymbal_held_up": "0x20 1x20"},
    "TymbalMonitorBehind": {"tymbal_behind": "0x17 1x2 1x20"},
    "TymbalDataWithoutRun": {"tymbal_between_runs_total": "0x20 0+5x20", "tymbal_run_active": "0x40"},
    "TymbalCorruptData": {
        "tymbal_corrupt_words_total": "0+5x20 100+20x20",
        "tymbal_hits_total": "0+1000x40",
        "tymbal_rows_total": "0x40",
    },
    "TymbalWebhookFailing": {"tymbal_webhook_pending": "0x18 1x1 1x20", "tymbal_webhook_dropped_total": "0x40"},
}


@requires_prometheus
def test_alert_rule_fires_only_on_its_failure_series(tmp_path):
    rules = yaml.safe_load(RULES_PATH.read_text())["groups"][0]["rules"]
    query = 'count by (alertname) (ALERTS{alertstate="firing"})'
    cases = []
    for name in (rule["alert"] for rule in rules):
        series = ({"up": "1x40"} | RULE_SERIES[name]).items()
        expected_samples = [{"labels": f'{{alertname="{name}"}}', "value": 1}]
        cases.append(
            {
                "interval": "1m",
                "input_series": [{"series": f'{metric}{{job="tymbal"}}', "values": text} for metric, text in series],
                "promql_expr_test": [
                    {"expr": query, "eval_time": "20m", "exp_samples": []},
                    {"expr": query, "eval_time": "39m", "exp_samples": expected_samples},
                ],
            }
        )
    (tmp_path / "test.yml").write_text(yaml.safe_dump({"rule_files": [str(RULES_PATH)], "tests": cases}))
    for arguments in (["check", "rules", "--lint-fatal", RULES_PATH], ["test", "rules", tmp_path / "test.yml"]):
        process = subprocess.run(["promtool", *arguments], capture_output=True, text=True)
        assert process.returncode == 0, process.stdout + process.stderr


@requires_prometheus
def test_prometheus_scrapes_the_monitor_and_fires_its_alarm(start_monitor, tmp_path):
    monitor = start_monitor()
    configuration = {
        "global": {"scrape_interval": "200ms", "evaluation_interval": "200ms"},
        "rule_files": [str(RULES_PATH)],
        "scrape_configs": [{"job_name": "tymbal", "static_configs": [{"targets": [monitor.url.split("/")[2]]}]}],
    }
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(configuration))
    options = ["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", "--web.listen-address=127.0.0.1:0"]
    with psutil.Popen(["prometheus", *options], cwd=tmp_path, stderr=subprocess.DEVNULL) as process:
        try:
            port = wait_until(
                lambda: [connection.laddr.port for connection in process.net_connections() if not connection.raddr]
            )[0]

            def query_series(expression):
                with suppress(requests.JSONDecodeError):
                    response = requests.get(f"http://127.0.0.1:{port}/api/v1/query", {"query": expression}, timeout=10)
                    return [series["metric"] for series in response.json()["data"]["result"]]
                return []

            monitor.feed_events(generate_events(1000, 1, shift=3))
            (alert,) = wait_until(lambda: query_series('ALERTS{alertstate="firing"}'))
            assert (alert["alertname"], alert["chamber"]) == ("TymbalChamberAlarm", "1")
            scraped_names = {series["__name__"] for series in query_series('{job="tymbal"}')}
            assert set(re.findall(r"tymbal_\w+", RULES_PATH.read_text())) <= scraped_names
            monitor.feed_events(generate_events(4000, 2, start_s=10))
            wait_until(lambda: not query_series('ALERTS{alertstate="firing"}'))
        finally:
            process.kill()

"""Requests that must not reach a control. All go to the test's own monitor on loopback."""

import socket

import pytest

from tymbal.core.errors import InputError
from tymbal.monitor.web import server


def test_controls_reject_cross_origin_requests(start_monitor):
    monitor = start_monitor()
    origin = monitor.url.rstrip("/")
    port = origin.rpartition(":")[2]
    for headers, status in (
        ({"Origin": "http://other.test"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Host": f"other.test:{port}", "Origin": f"http://other.test:{port}", "Sec-Fetch-Site": "same-origin"}, 403),
        ({"Host": f"localhost.other.test:{port}"}, 403),
        ({"Content-Type": "text/plain"}, 415),
        ({"Content-Type": "application/x-www-form-urlencoded"}, 415),
    ):
        assert monitor.send_request("api/stop", {}, headers)[0] == status, headers
    assert monitor.send_request("api/stop")[0] == 405
    assert monitor.send_request("api/state", headers={"Host": "other.test"})[0] == 403
    preflight = monitor.send_request("api/stop", headers={"Origin": "http://other.test"}, method="OPTIONS")
    assert (preflight[0], preflight[2]["Access-Control-Allow-Origin"]) == (403, None)
    assert monitor.view["run"]["active"]
    assert (origin.startswith("http://127.0.0.1:"), monitor.token) == (True, None)
    assert monitor.send_request("api/stop", {}, {"Origin": origin, "Sec-Fetch-Site": "same-origin"})[0] == 200
    assert (
        monitor.send_request("api/start", {}, {"Host": "localhost:9000", "Origin": "http://localhost:9000"})[0] == 200
    )


def test_controls_reject_malformed_body_and_report_cause(start_monitor):
    monitor = start_monitor()
    assert monitor.send_request("api/stop", b"{")[0] == monitor.send_request("api/stop", [])[0] == 400
    assert monitor.send_request("api/halt", {})[0] == 404
    assert "channels.0" in monitor.send_rejected_control("mask", channels=[[0, 1]])
    assert "nmae" in monitor.send_rejected_control("start", nmae="a")
    assert "comment" in monitor.send_rejected_control("acknowledge", chamber=0, comment="a\nforged line")
    assert "no chamber 7" in monitor.send_rejected_control("acknowledge", chamber=7)
    assert monitor.view["run"]["active"]


class _FakePublicSocket(socket.socket):
    """Listens on loopback, but reports the wildcard address."""

    def getsockname(self):
        return "0.0.0.0", super().getsockname()[1]


@pytest.mark.parametrize("exposure", ["all addresses", "a proxy's name"])
def test_controls_require_token_on_non_loopback_host(start_monitor, monkeypatch, exposure):
    if exposure == "all addresses":
        open_listener = server._open_listener
        monkeypatch.setattr(
            server,
            "_open_listener",
            lambda _, port: _FakePublicSocket(fileno=open_listener("127.0.0.1", port).detach()),
        )
        monkeypatch.setattr(socket, "gethostname", lambda: "127.0.0.1")
        monkeypatch.setattr(socket, "getfqdn", lambda: "dqm.test")
    monitor = start_monitor(server_options={} if exposure == "all addresses" else {"allowed_hosts": ["DQM.test"]})
    status, text, _ = monitor.send_request("api/state", headers={"Host": "dqm.test"})
    assert (status, monitor.token in text) == (200, False)
    for headers in ({}, {"Authorization": "Bearer "}, {"Authorization": f"Bearer {monitor.token[:-1]}é"}):
        assert monitor.send_request("api/stop", {}, headers)[0] == 401
    assert monitor.view["run"]["active"]
    assert monitor.send_request("api/stop", {}, {"Authorization": f"Bearer {monitor.token}"})[0] == 200
    with pytest.raises(InputError, match="too short"), server.serve_page(monitor.monitor, 0, token="1234"):
        pass

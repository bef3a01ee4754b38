"""The web server, which runs in its own threads."""

import ipaddress
import logging
import secrets
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

import polars as pl
from flask import Flask, Response, abort, jsonify, request
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from pydantic import ValidationError
from waitress import wasyncore
from waitress.server import create_server
from werkzeug.exceptions import HTTPException

from tymbal.core.errors import InputError, TymbalError, require
from tymbal.io.tables import escape_formulas
from tymbal.monitor.service import ranges
from tymbal.monitor.service.loop import Monitor
from tymbal.monitor.service.view import build_alarm_view, build_plot_view
from tymbal.monitor.web.controls import REQUEST_TYPES
from tymbal.monitor.web.guard import SECURITY_HEADERS, AccessPolicy
from tymbal.monitor.web.metrics import ViewCollector

_CONTROL_TIMEOUT_S = 30.0
_QUERY_TIMEOUT_S = 3.0
_MAX_PLOT_GROUP_COUNT = 16
# Enough threads to serve /api/state while other requests are blocked on the main loop.
_THREAD_COUNT = 16
_MAX_BODY_BYTES = 1 << 18
_MIN_TOKEN_LENGTH = 12


def _wait_for_result[Result](future: Future[Result], timeout_s: float) -> Result:
    """Return the result of `future`, or abort the request if it fails or takes over `timeout_s` seconds."""
    try:
        return future.result(timeout_s)
    except TimeoutError:
        abort(503, "The monitor is busy, and nothing was done." if future.cancel() else "The command is still running.")
    except (TymbalError, OSError) as error:
        abort(400 if isinstance(error, InputError) else 503, str(error))


def _execute_control(monitor: Monitor, name: str) -> None:
    """Validate the request body for the control `name`, and wait until `monitor` has executed it."""
    if name not in REQUEST_TYPES:
        abort(404, f"There is no such control. Use one of {', '.join(REQUEST_TYPES)}.")
    try:
        command = REQUEST_TYPES[name].model_validate_json(request.get_data() or b"{}")
    except ValidationError as error:
        abort(
            400, " ".join(f"{'.'.join(map(str, entry['loc'])) or 'body'}: {entry['msg']}." for entry in error.errors())
        )
    # A client cancels its command by closing the connection.
    _wait_for_result(
        monitor.submit_command(command, request.environ["waitress.client_disconnected"]), _CONTROL_TIMEOUT_S
    )


def _build_range_response(monitor: Monitor, run_names: Sequence[str], file_name: str) -> Response:
    """Build the download `file_name`, a CSV table of the ranges of the runs `run_names`."""
    run = monitor.view["run"]
    # The current file is written only at checkpoints.
    current_table = escape_formulas(ranges.build_range_table(run["name"], run["ranges"], run["clock_offset_s"]))
    tables = [current_table.clear()]
    for name in run_names:
        tables += monitor.controller.range_files.read_tables(name, run["file"])
        if name == run["name"]:
            tables.append(current_table)
    csv_text = pl.concat(tables, how="diagonal_relaxed").write_csv()
    return Response(csv_text, mimetype="text/csv", headers={"Content-Disposition": f"attachment; filename={file_name}"})


def create_app(monitor: Monitor, policy: AccessPolicy) -> Flask:
    """Create the Flask application for `monitor`. `policy` checks every request."""
    app = Flask(__name__)
    # Features keep the calibration's order.
    app.json.sort_keys = False  # type: ignore[attr-defined]
    app.before_request(lambda: policy.check_request(request))

    @app.after_request
    def add_security_headers(response: Response) -> Response:
        response.headers.update(SECURITY_HEADERS)
        return response

    @app.errorhandler(HTTPException)
    def format_error(error: HTTPException) -> tuple[Response, int]:
        return jsonify(error=error.description), error.code or 500

    @app.get("/")
    def get_page() -> Response:
        return app.send_static_file("index.html")

    @app.get("/api/state")
    def get_state() -> Response:
        view = monitor.view
        return jsonify(view | {"age_s": time.time() - view["time"], "needs_token": bool(policy.token)})

    @app.get("/metrics")
    def get_metrics() -> Response:
        return Response(generate_latest(ViewCollector(monitor.view)), content_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.get("/api/ready")
    def wait_until_ready() -> Response:
        return jsonify(ready=_wait_for_result(monitor.submit_query(lambda _: True), _CONTROL_TIMEOUT_S))

    @app.get("/api/plots")
    def get_plots() -> Response:
        names = request.args.getlist("chamber")[:_MAX_PLOT_GROUP_COUNT]
        future = monitor.submit_query(lambda monitor: build_plot_view(monitor.controller, names))
        return jsonify(_wait_for_result(future, _QUERY_TIMEOUT_S))

    @app.get("/api/alarms/<int:alarm_id>")
    def get_alarm(alarm_id: int) -> Response:
        future = monitor.submit_query(lambda monitor: build_alarm_view(monitor.controller, alarm_id))
        return jsonify(_wait_for_result(future, _QUERY_TIMEOUT_S))

    @app.get("/api/channels")
    def get_channel_addresses() -> Response:
        adapter = monitor.controller.calibration.header.create_adapter()
        channels = (channel for group_channels in adapter.channels for channel in group_channels)
        return jsonify({",".join(map(str, channel)): adapter.get_readout_address(channel) for channel in channels})

    @app.get("/ranges.csv")
    def get_ranges() -> Response:
        name = request.args.get("run", monitor.view["run"]["name"])
        if name not in monitor.view["runs"]:
            abort(404, f"There is no run {name}.")
        return _build_range_response(monitor, [name], f"{name}.csv")

    @app.get("/runs.csv")
    def get_all_ranges() -> Response:
        return _build_range_response(monitor, monitor.view["runs"], "runs.csv")

    @app.post("/api/<name>")
    def post_control(name: str) -> Response:
        _execute_control(monitor, name)
        return jsonify(done=True)

    return app


def _open_listener(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(
            f"{host}, port {port}: cannot serve there ({error.strerror}). Use another --port or --host."
        ) from error


@contextmanager
def serve_page(
    monitor: Monitor, port: int, host: str = "127.0.0.1", allowed_hosts: Sequence[str] = (), token: str | None = None
) -> Iterator[tuple[str, str | None]]:
    """Serve the page of `monitor` on `host` and `port` (0 for any free port). Yield its URL and the token.

    The controls require a token if `host` is not loopback, or if `allowed_hosts` adds host names, as behind a proxy. A
    random one is generated unless `token` is given.
    """
    require(
        token is None
        or (len(token) >= _MIN_TOKEN_LENGTH and token.isascii() and token.isprintable() and " " not in token),
        f"the token is too short or has invalid characters. Use {_MIN_TOKEN_LENGTH} or more ASCII characters, and "
        "no spaces.",
    )
    monitor.controller.snapshots.is_enabled = True
    monitor.refresh_view()
    with _open_listener(host, port) as listener:
        bound_address, port = listener.getsockname()[:2]
        address = ipaddress.ip_address(bound_address)
        machine_names = [] if address.is_loopback else [socket.gethostname(), socket.getfqdn()]
        token = token or (secrets.token_urlsafe(18) if machine_names or allowed_hosts else None)
        policy = AccessPolicy(
            frozenset(host_name.lower() for host_name in ("localhost", host, *machine_names, *allowed_hosts)), token
        )
        socket_map: dict[int, Any] = {}
        app = create_app(monitor, policy)
        server: Any = create_server(
            app,
            socket_map,
            sockets=[listener],
            threads=_THREAD_COUNT,
            max_request_body_size=_MAX_BODY_BYTES,
            # Waitress detects a closed connection only with request lookahead.
            channel_request_lookahead=1,
        )
        # Waitress warns whenever requests wait for a thread, which is normal while a page loads.
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)
        thread = threading.Thread(target=server.run, daemon=True)
        thread.start()
        try:
            url_host = machine_names[0] if address.is_unspecified else f"[{host}]" if ":" in host else host
            yield f"http://{url_host}:{port}/", token
        finally:
            server.task_dispatcher.shutdown(timeout=1)
            server.trigger.pull_trigger(lambda: wasyncore.close_all(socket_map))
            thread.join(1)

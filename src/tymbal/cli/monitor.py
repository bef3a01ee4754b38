"""`tymbal monitor`: judge a file, directory, pipe or Kafka topic batch by batch."""

import os
import re
import signal
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from tymbal.core.errors import InputError, require
from tymbal.core.progress import log
from tymbal.monitor.service.options import DEFAULT_DIRECTORY_SILENCE_S, DEFAULT_SILENCE_S, ServiceOptions

app = typer.Typer()

TOKEN_VARIABLE = "TYMBAL_MONITOR_TOKEN"
WEBHOOK_VARIABLE = "TYMBAL_WEBHOOK_URL"
ALARM_EXIT_STATUS = 3
_SOURCE_HELP = (
    "Raw words or events: a file, directory or pipe, - for standard input, or kafka://HOST:PORT/TOPIC. "
    "Append ?config=FILE to a topic for a client properties file."
)
_SILENCE_HELP = (
    f"Seconds without data that raise an alarm. Default: {DEFAULT_SILENCE_S:g}, "
    f"or {DEFAULT_DIRECTORY_SILENCE_S:g} for a directory."
)


def _parse_channel(text: str) -> tuple[int, int, int]:
    if not (match := re.fullmatch(r"\s*(\d+)\D+(\d+)\D+(\d+)\s*", text)):
        raise InputError(f"--mask {text}: is not a channel. Write CHAMBER,LAYER,WIRE, such as 2,4,0.")
    return int(match[1]), int(match[2]), int(match[3])


@app.command("monitor")
def run_monitor(
    calibration: Annotated[Path, typer.Argument(help="The output of tymbal calibrate.")],
    source: Annotated[str, typer.Argument(help=_SOURCE_HELP)],
    follow: Annotated[bool, typer.Option("--follow", help="Wait for more data, until Ctrl-C or SIGTERM.")] = False,
    port: Annotated[int | None, typer.Option(min=0, max=65535, help="Serve the page here. 0 is any free port.")] = None,
    state: Annotated[Path | None, typer.Option(help="Keep a journal in this directory, and resume from it.")] = None,
    host: Annotated[
        str, typer.Option(help="Address to serve on. Beyond loopback, controls need a token.")
    ] = "127.0.0.1",
    allow_host: Annotated[list[str] | None, typer.Option(help="A further host name of the page. Repeatable.")] = None,
    silence: Annotated[float | None, typer.Option(help=_SILENCE_HELP)] = None,
    mask: Annotated[list[str] | None, typer.Option(help="Mask the channel CHAMBER,LAYER,WIRE. Repeatable.")] = None,
    certification: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the good lumisections of histograms, as CMS's JSON.")
    ] = None,
    run: Annotated[str | None, typer.Option(help="Name of the first run. Default: run-1.")] = None,
    runs: Annotated[Path | None, typer.Option(help="Directory for good and bad ranges. Default: STATE/runs.")] = None,
    webhook: Annotated[
        str | None,
        typer.Option(metavar="URL", envvar=WEBHOOK_VARIABLE, help="Post each alarm's start, change and end here."),
    ] = None,
    fail_on_alarm: Annotated[
        bool, typer.Option("--fail-on-alarm", help=f"Exit with status {ALARM_EXIT_STATUS} if there was an alarm.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON line per batch, and nothing else.")] = False,
) -> None:
    """Judge a run or an event table batch by batch. It raises alarms, and serves a live page and metrics."""
    from tymbal.monitor.service.loop import Monitor

    require(port is not None or (host == "127.0.0.1" and not allow_host), "the page needs a port. Add --port.")
    options = ServiceOptions(
        follow=follow,
        state=state,
        as_json=as_json,
        runs=runs,
        certification=certification,
        run=run,
        masks=tuple(map(_parse_channel, mask or ())),
        silence_s=silence,
        webhook_url=webhook,
    )
    with ExitStack() as stack:
        service = stack.enter_context(Monitor(calibration, source, options))
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            stack.callback(
                signal.signal, signal_number, signal.signal(signal_number, lambda *_: service.request_stop())
            )
        if port is not None:
            from tymbal.monitor.web.server import serve_page

            configured_token = os.environ.get(TOKEN_VARIABLE) or None
            url, token = stack.enter_context(serve_page(service, port, host, allow_host or (), configured_token))
            log.info("The page is at %s", url)
            if token != configured_token:
                log.info("Its controls need the token %s (set %s to choose one)", token, TOKEN_VARIABLE)
        elif follow:
            log.info("Following %s. For the live page and the metrics, add --port.", source)
        service.run()
        log.info("%s", service.format_summary())
    if fail_on_alarm and service.controller.alarms.alarm_count:
        raise typer.Exit(ALARM_EXIT_STATUS)

"""A web server on loopback that injects faults on request."""

import json
import re
import threading
import time
from collections import defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    """Each request for a path takes that path's next fault: a dict of the keys that `do_GET` looks up."""

    def do_GET(self):
        server = self.server
        path = self.path.partition("?")[0]
        fault = server.faults[path].pop(0) if server.faults[path] else {}
        range_match = re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", ""))
        server.requests.append((path, int(range_match[1]) if range_match else None, time.monotonic()))
        if fault.get("disconnect"):
            return
        # Zenodo rejects the default User-Agent of requests.
        if self.headers["User-Agent"].startswith("python-requests"):
            fault = {"status": 403}
        if "status" in fault or path not in server.files:
            self.send_headers(fault.get("status", 404), {"Content-Length": 0, **fault.get("headers", {})})
            return
        body = fault.get("body", server.files[path])
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        is_partial = range_match and not fault.get("ignore_range")
        start = fault.get("start", int(range_match[1])) if is_partial else 0
        if is_partial and start >= len(body):
            self.send_headers(416, {"Content-Length": 0})
            return
        headers = {} if fault.get("no_length") else {"Content-Length": len(body) - start}
        if is_partial:
            headers["Content-Range"] = f"bytes {start}-{len(body) - 1}/{len(body)}"
        self.send_headers(206 if is_partial else 200, headers)
        self.wfile.write(body[start:][: fault.get("drop_after")])
        fault.get("callback", lambda: None)()

    def send_headers(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *arguments):
        pass


@contextmanager
def start_server():
    """Start the server. Fill its `files` and `faults` by path; `requests` lists (path, first requested byte, time)."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.faults, server.requests = {}, defaultdict(list), []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()

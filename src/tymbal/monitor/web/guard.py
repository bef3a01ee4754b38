"""Access control for the page and its controls."""

import hmac
import ipaddress
from dataclasses import dataclass
from urllib.parse import urlsplit

from flask import Request, abort

SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def _is_ip_address(host_name: str) -> bool:
    try:
        ipaddress.ip_address(host_name)
    except ValueError:
        return False
    return True


@dataclass(frozen=True)
class AccessPolicy:
    """The host names and the token that a request must use."""

    allowed_hosts: frozenset[str]
    """The host names under which the page is served, in lower case."""
    token: str | None
    """The bearer token that the controls require, if any."""

    def check_request(self, request: Request) -> None:
        """Abort `request` if it may be cross-site, or if it is a control request without the token."""
        # With DNS rebinding, another site resolves its own name to this machine and so becomes same-origin. It
        # cannot do that with an IP address, or with an allowed host name.
        host_name = urlsplit(f"//{request.host}").hostname or ""
        if not (host_name.rstrip(".") in self.allowed_hosts or _is_ip_address(host_name)):
            abort(403, "The page is not served under this host name. Use an address, or add it with --allow-host.")
        if request.method in ("GET", "HEAD"):
            return
        origin = request.headers.get("Origin")
        fetch_site = request.headers.get("Sec-Fetch-Site", "same-origin")
        if fetch_site != "same-origin" or origin not in (None, f"http://{request.host}", f"https://{request.host}"):
            abort(403, "Only the monitor's own page may use its controls.")
        # A cross-origin request of this type needs a CORS preflight, which this server never approves.
        if request.mimetype != "application/json":
            abort(415, "Send JSON, with Content-Type: application/json.")
        authorization = request.headers.get("Authorization", "").encode()
        if self.token and not hmac.compare_digest(authorization, f"Bearer {self.token}".encode()):
            abort(401, "The controls need the token. Enter it on the page, or send Authorization: Bearer TOKEN.")

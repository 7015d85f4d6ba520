"""The console's access control: allowed hosts, the token, cross-site posts and response headers."""

import hashlib
import hmac
import ipaddress
import re
import secrets
from collections.abc import Iterable
from urllib.parse import urlencode

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from eca_detectors.errors import EcaError

TOKEN_VARIABLE = "ECA_CONSOLE_TOKEN"
SHORTEST_TOKEN = 16

_HOST_HEADER = re.compile(r"(?:\[(?P<ipv6>[0-9a-f:.]+)\]|(?P<name>[\w.-]+))(?::[0-9]{1,5})?", re.A)


class AccessPolicy:
    """The hosts that the console answers for, and its token."""

    def __init__(self, address: str, allowed_hosts: Iterable[str] = (), token: str = "") -> None:
        """Refuses an exposed `address` or host without a token, before anything listens."""
        self._hosts = {address.lower(), *map(_allowed_host, allowed_hosts)}
        exposed = sorted(host for host in self._hosts if not _is_loopback(host))
        if exposed and not token:
            raise EcaError(
                f"{exposed[0]!r} is not a loopback address, so others could reach the console: "
                f"set {TOKEN_VARIABLE} to a secret of at least {SHORTEST_TOKEN} characters"
            )
        if token and len(token) < SHORTEST_TOKEN:
            raise EcaError(f"{TOKEN_VARIABLE} must have at least {SHORTEST_TOKEN} characters")
        self._token = token
        # Browsers send a cookie to every port of a host, so it must not be the token itself.
        self.session = secrets.token_urlsafe(32)

    @property
    def needs_token(self) -> bool:
        return bool(self._token)

    def is_token(self, given: str) -> bool:
        return self.needs_token and _equal(given, self._token)

    def is_session(self, given: str) -> bool:
        return _equal(given, self.session)

    def is_own_host(self, header: str, local_address: str | None) -> bool:
        """Checks the Host header, against sites that point their DNS at this machine."""
        host = _host_of(header)
        return host is not None and (host in {*self._hosts, local_address} or _is_loopback(host))


def _host_of(header: str) -> str | None:
    found = _HOST_HEADER.fullmatch(header.lower())
    return found and (found["ipv6"] or found["name"])


def _allowed_host(text: str) -> str:
    if (host := _host_of(text)) is None:
        raise EcaError(f"--allow-host takes a host's name, such as eca.example.com, not {text!r}")
    return host


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _equal(given: str, secret: str) -> bool:
    digests = (hashlib.sha256(text.encode(errors="replace")).digest() for text in (given, secret))
    return hmac.compare_digest(*digests)


_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_CROSS_SITE = (
    "Posts from other sites are refused. A proxy must pass on the Host header, with its port.\n"
)


def cookie_name(request: Request) -> str:
    """Includes the port, since consoles on one host share their cookies."""
    return f"eca_console_{request.scope['server'][1]}"


def is_public(path: str) -> bool:
    """Whether the path is served before signing in."""
    return path == "/login" or path.startswith("/static/")


class SecurityMiddleware:
    """Refuses the requests that the policy forbids, and adds security headers."""

    def __init__(self, app: ASGIApp, access: AccessPolicy) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await (self._refusal(Request(scope)) or self._app)(scope, receive, send_with_headers)

    def _refusal(self, request: Request) -> Response | None:
        local_address, _ = request.scope["server"]
        if not self._access.is_own_host(request.headers.get("host", ""), local_address):
            return PlainTextResponse("Unknown host: name it with --allow-host.\n", 421)
        is_reading = request.method in ("GET", "HEAD")
        if not is_reading and _is_cross_site(request):
            return PlainTextResponse(_CROSS_SITE, 403)
        path = request.scope["path"]
        if is_public(path) or self._is_signed_in(request):
            return None
        if is_reading:
            return _to_login(back=f"{path}?{request.url.query}".removesuffix("?"))
        if "text/html" in request.headers.get("accept", ""):
            # A browser has sent a form. Its sender goes back to the page, not to the post.
            page = request.headers.get("referer", "").partition("://")[2].partition("/")[2]
            return _to_login(back=f"/{page}", unsent="1")
        return PlainTextResponse("Sign in first.\n", 401, {"WWW-Authenticate": "Bearer"})

    def _is_signed_in(self, request: Request) -> bool:
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        return (
            not self._access.needs_token
            or self._access.is_session(request.cookies.get(cookie_name(request), ""))
            or (scheme.lower() == "bearer" and self._access.is_token(bearer))
        )


def _to_login(**query: str) -> Response:
    return RedirectResponse(f"/login?{urlencode(query)}", 303)


def _is_cross_site(request: Request) -> bool:
    """Checks the headers that browsers send with every post, and that no page can forge."""
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers["host"]


def own_page(address: str | None) -> str:
    """Returns the address to go back to if it is a path on this site, or else "/"."""
    is_path = address and address[0] == "/" and address[1:2] not in ("/", "\\")
    return address if address and is_path and address.isprintable() else "/"

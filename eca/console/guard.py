"""What every request must pass, and the headers of every response."""

from urllib.parse import urlencode

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from eca.console.access import Access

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
    """Consoles on one host share their cookies, and must not overwrite each other's."""
    return f"eca_console_{request.scope['server'][1]}"


def is_public(path: str) -> bool:
    """Whether it is served before signing in."""
    return path == "/login" or path.startswith("/static/")


class Guard:
    def __init__(self, app: ASGIApp, access: Access) -> None:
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
    """Browsers send one of these headers with every post, and no page can forge them."""
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers["host"]

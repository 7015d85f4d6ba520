"""The console's routes and its HTTP server."""

import socket
from collections.abc import Callable

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from eca.console import forms, pages
from eca.console.forms import FlashMessages
from eca.console.security import AccessPolicy, SecurityMiddleware
from eca_detectors.errors import EcaError
from eca_storage import urls
from eca_storage.errors import StorageError


def build(url: str, access: AccessPolicy) -> SecurityMiddleware:
    # Names go in the query, since a rule may be called "a/b", or "..".
    routes = [
        Route("/", pages.overview),
        Route("/rule", pages.rule),
        Route("/firings", pages.firings),
        Route("/firing", pages.firing),
        Route("/why", pages.why),
        Route("/troubles", pages.troubles),
        Route("/login", pages.login),
        Route("/login", forms.login, methods=["POST"]),
        Route("/pause", forms.pause, methods=["POST"]),
        Route("/resume", forms.resume, methods=["POST"]),
        Route("/retry", forms.retry, methods=["POST"]),
        Mount("/static", StaticFiles(packages=[(__package__, "static")])),
    ]
    errors = (HTTPException, EcaError, StorageError)
    app = Starlette(routes=routes, exception_handlers=dict.fromkeys(errors, pages.error))
    app.state.url, app.state.access, app.state.messages = url, access, FlashMessages()
    app.state.database = urls.parse(url).get("dbname", "")
    return SecurityMiddleware(app, access)


def serve(
    app: SecurityMiddleware, address: str, port: int, announce: Callable[[str], None]
) -> None:
    """Serves until interrupted. `announce` is called with the URL once the port is open."""
    is_ipv6 = ":" in address
    try:
        family = socket.AF_INET6 if is_ipv6 else socket.AF_INET
        listener = socket.create_server((address, port), family=family)
    except (OSError, UnicodeError) as error:
        raise EcaError(f"cannot listen on {address}, port {port}: {error}") from None
    with listener:
        announce(f"http://{f'[{address}]' if is_ipv6 else address}:{listener.getsockname()[1]}/")
        server_for(app).run([listener])


def server_for(app: SecurityMiddleware) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        log_level="warning",
        lifespan="off",
        ws="none",
        server_header=False,
        timeout_graceful_shutdown=3,
    )
    return uvicorn.Server(config)

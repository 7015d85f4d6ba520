"""Handles the console's forms: pause, resume, retry and sign in."""

import secrets
import threading
from collections.abc import Callable, Mapping
from urllib.parse import parse_qsl

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response

from eca.console.pages import connected
from eca.console.rendering import is_from_script, render, visible
from eca.console.security import AccessPolicy, cookie_name, own_page
from eca.live import admin
from eca_storage.database import Connection

_LARGEST_FORM = 64 * 1024
_MOST_KEPT = 100
_LIFE = 60  # seconds


async def pause(request: Request) -> Response:
    def work(connection: Connection, fields: Mapping[str, str]) -> str:
        admin.pause(connection, fields["rule"])
        return f"Paused {fields['rule']}. Detection goes on, and its firings wait."

    return await _act(request, work)


async def resume(request: Request) -> Response:
    def work(connection: Connection, fields: Mapping[str, str]) -> str:
        admin.resume(connection, fields["rule"])
        return f"Resumed {fields['rule']}."

    return await _act(request, work)


async def retry(request: Request) -> Response:
    def work(connection: Connection, fields: Mapping[str, str]) -> str:
        rule, ids = fields["rule"], [fields["id"]] if "id" in fields else None
        done = admin.retry(connection, rule=rule, ids=ids)
        obstacles = admin.retry_obstacles(connection, rule=rule, ids=ids)
        return " ".join([*admin.retry_report(done), *obstacles])

    return await _act(request, work)


async def login(request: Request) -> Response:
    access: AccessPolicy = request.app.state.access
    fields = await _read_form(request)
    back = own_page(fields.get("back"))
    if not access.is_token(fields.get("token", "")):
        return render(
            request, "login", None, status=403, back=back, notice="That is not the token."
        )
    response = RedirectResponse(back, 303)
    is_secure = request.headers.get("origin", "").startswith("https:")
    response.set_cookie(cookie_name(request), access.session, httponly=True, secure=is_secure)
    return response


async def _act(request: Request, work: Callable[[Connection, Mapping[str, str]], str]) -> Response:
    """Runs `work` on the database, and shows the sentence that it returns on the form's page."""
    fields = await _read_form(request)
    if "rule" not in fields:
        raise HTTPException(400, "the form names no rule")

    def in_database() -> str:
        with connected(request) as connection:
            return work(connection, fields)

    request.state.back = own_page(fields.get("back"))  # For the page of an error, too.
    outcome = await run_in_threadpool(in_database)
    if is_from_script(request):
        return PlainTextResponse(visible(outcome))
    response = RedirectResponse(request.state.back, 303)
    request.app.state.messages.leave(request, response, outcome)
    return response


async def _read_form(request: Request) -> dict[str, str]:
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > _LARGEST_FORM:
            raise HTTPException(413, f"a form has at most {_LARGEST_FORM:,} bytes")
    return dict(parse_qsl(body.decode(errors="replace")))


class FlashMessages:
    """Keeps a form's outcome for the page that a browser without scripts is sent back to.

    The cookie holds only a ticket, so that no other site on the host can inject a message.
    """

    def __init__(self) -> None:
        self._texts: dict[str, str] = {}
        self._lock = threading.Lock()

    def leave(self, request: Request, response: Response, text: str) -> None:
        ticket = secrets.token_urlsafe(16)
        with self._lock:
            self._texts[ticket] = text
            if len(self._texts) > _MOST_KEPT:
                del self._texts[next(iter(self._texts))]
        response.set_cookie(_cookie(request), ticket, max_age=_LIFE, httponly=True)

    def take(self, request: Request) -> str:
        with self._lock:
            return self._texts.pop(request.cookies.get(_cookie(request), ""), "")


def _cookie(request: Request) -> str:
    return f"{cookie_name(request)}_message"

"""The console's posts. Each says what it has done, on the page that it came from."""

from collections.abc import Callable, Mapping

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response

from eca.console.access import Access
from eca.console.guard import cookie_name
from eca.console.rendering import render, visible
from eca.console.requests import connected, form, is_from_script, own_page
from eca.live import operating
from eca_storage.database import Connection


async def pause(request: Request) -> Response:
    def work(connection: Connection, fields: Mapping[str, str]) -> str:
        operating.pause(connection, fields["rule"])
        return f"Paused {fields['rule']}. Detection goes on, and its firings wait."

    return await _act(request, work)


async def resume(request: Request) -> Response:
    def work(connection: Connection, fields: Mapping[str, str]) -> str:
        operating.resume(connection, fields["rule"])
        return f"Resumed {fields['rule']}."

    return await _act(request, work)


async def retry(request: Request) -> Response:
    def work(connection: Connection, fields: Mapping[str, str]) -> str:
        rule, ids = fields["rule"], [fields["id"]] if "id" in fields else None
        done = operating.retry(connection, rule=rule, ids=ids)
        obstacles = operating.retry_obstacles(connection, rule=rule, ids=ids)
        return " ".join([*operating.retry_report(done), *obstacles])

    return await _act(request, work)


async def login(request: Request) -> Response:
    access: Access = request.app.state.access
    fields = await form(request)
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
    """`work` says what it has done."""
    fields = await form(request)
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

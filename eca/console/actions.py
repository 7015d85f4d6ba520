"""The console's posts. Each sends the browser back to the page that it came from."""

from collections.abc import Callable, Mapping

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from eca.console.access import Access
from eca.console.guard import cookie_name
from eca.console.rendering import render
from eca.console.requests import connected, form, own_page
from eca.live import operating
from eca_storage.database import Connection


async def pause(request: Request) -> Response:
    return await _act(request, lambda db, fields: operating.pause(db, fields["rule"]))


async def resume(request: Request) -> Response:
    return await _act(request, lambda db, fields: operating.resume(db, fields["rule"]))


async def retry(request: Request) -> Response:
    def run_again(connection: Connection, fields: Mapping[str, str]) -> None:
        ids = [fields["id"]] if "id" in fields else None
        operating.retry(connection, rule=fields["rule"], ids=ids)

    return await _act(request, run_again)


async def login(request: Request) -> Response:
    access: Access = request.app.state.access
    fields = await form(request)
    back = own_page(fields.get("back"))
    if not access.is_token(fields.get("token", "")):
        return render(request, "login", status=403, back=back, has_failed=True)
    response = RedirectResponse(back, 303)
    is_secure = request.headers.get("origin", "").startswith("https:")
    response.set_cookie(cookie_name(request), access.session, httponly=True, secure=is_secure)
    return response


async def _act(request: Request, work: Callable[[Connection, Mapping[str, str]], None]) -> Response:
    fields = await form(request)
    if "rule" not in fields:
        raise HTTPException(400, "the form names no rule")

    def in_database() -> None:
        with connected(request) as connection:
            work(connection, fields)

    await run_in_threadpool(in_database)
    return RedirectResponse(own_page(fields.get("back")), 303)

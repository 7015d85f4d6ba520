"""What pages and actions take from a request."""

from contextlib import AbstractContextManager
from urllib.parse import parse_qsl

from starlette.exceptions import HTTPException
from starlette.requests import Request

from eca_storage import schema
from eca_storage.database import Connection

_LARGEST_FORM = 64 * 1024


def connected(request: Request) -> AbstractContextManager[Connection]:
    """Each request has its own, so the console outlives a restart of the database."""
    return schema.installed(request.app.state.url)


def is_from_script(request: Request) -> bool:
    """The console's own script wants outcomes and errors as plain text, and no redirect."""
    return request.headers.get("x-requested-with") == "fetch"


def number(request: Request, name: str, default: int, most: int) -> int:
    text = request.query_params.get(name) or str(default)
    if not (text.isascii() and text.isdigit() and len(text) < 20 and 1 <= int(text) <= most):
        raise HTTPException(400, f"{name} must be a whole number from 1 to {most:,}")
    return int(text)


async def form(request: Request) -> dict[str, str]:
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > _LARGEST_FORM:
            raise HTTPException(413, f"a form has at most {_LARGEST_FORM:,} bytes")
    return dict(parse_qsl(body.decode(errors="replace")))


def own_page(address: str | None) -> str:
    """Where to go back to. It is never another site."""
    is_path = address and address[0] == "/" and address[1:2] not in ("/", "\\")
    return address if address and is_path and address.isprintable() else "/"

"""What a button has done, kept for the page that a browser without scripts is sent back to."""

import secrets
import threading

from starlette.requests import Request
from starlette.responses import Response

from eca.console.guard import cookie_name

_MOST_KEPT = 100
_LIFE = 60  # seconds


class Messages:
    """The cookie holds only a ticket, so that no other site on the host can put words here."""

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

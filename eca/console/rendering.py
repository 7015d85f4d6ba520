"""Fills templates. Whatever goes into one is escaped."""

import re
from datetime import datetime
from typing import Any
from urllib.parse import urlencode

import jinja2
from starlette.requests import Request
from starlette.responses import HTMLResponse

from eca.events import time_to_micros
from eca.live.operating import headline
from eca.why import words
from eca.why.keys import key_parts
from eca.wording import counted, measured
from eca_detectors.records import MatchRecord

# A browser drops or obeys these, and the bidirectional ones would reorder the text around them.
_UNSEEN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def render(request: Request, template: str, *, status: int = 200, **values: Any) -> HTMLResponse:
    here = f"{request.scope['path']}?{request.url.query}".removesuffix("?")
    page = _TEMPLATES.get_template(f"{template}.html").render(
        values, page=template, here=here, database=request.app.state.database
    )
    return HTMLResponse(_UNSEEN.sub(lambda found: ascii(found[0])[1:-1], page), status)


def _link(path: str, **query: object) -> str:
    given = {name: value for name, value in query.items() if value is not None}
    return f"{path}?{urlencode(given, doseq=True)}".removesuffix("?")


def _moment(time: int | datetime) -> str:
    return words.moment(time if isinstance(time, int) else time_to_micros(time))


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals["link"] = _link
_TEMPLATES.filters.update(
    count="{:,}".format,
    counted=counted,
    duration=lambda micros: measured(round(micros)),
    headline=headline,
    key_parts=key_parts,
    moment=_moment,
    record=MatchRecord.from_json,
    shortened=words.shortened,
)

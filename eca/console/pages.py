"""The console's pages. Each reads the database, on a thread of its own, and fills a template."""

import threading

from markupsafe import Markup
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from eca.cli.file_options import parse_time_flag
from eca.console import timelines
from eca.console.rendering import render
from eca.console.requests import connected, number, own_page
from eca.explain.graph import graph_of, to_svg
from eca.live import operating
from eca.live.status import status
from eca.why import asking, fates
from eca.why.keys import key_fields
from eca_detectors import plan_format
from eca_detectors.errors import EcaError
from eca_detectors.records import MatchRecord
from eca_storage import inquiries, stored_rules
from eca_storage.firings import STATES

_HOUR, _BARS = 3600, 30
_LATEST_FIRINGS = 10
_MOST_ROWS = 1000

_one_replay_at_a_time = threading.Lock()


def overview(request: Request) -> Response:
    with connected(request) as connection:
        found, activity = status(connection), inquiries.activity(connection, _HOUR, _BARS)
        latest = operating.list_firings(connection, limit=_LATEST_FIRINGS)
    return render(request, "overview", live=found, activity=activity, firings=latest)


def rule(request: Request) -> Response:
    name = request.query_params.get("name", "")
    with connected(request) as connection:
        stored = operating.find_rule(connection, name)
        figures = next((each for each in status(connection).rules if each.rule == name), None)
        activity = inquiries.activity(connection, _HOUR, _BARS).get(name)
        latest = operating.list_firings(connection, rule=name, limit=_LATEST_FIRINGS)
    plan = plan_format.loads(stored.plan)
    return render(
        request,
        "rule",
        rule=stored,
        figures=figures,
        activity=activity,
        firings=latest,
        fields=key_fields(plan.rules[0]),
        graph=Markup(to_svg(graph_of(plan, {name: stored.slack}))),  # It escapes its own text.
    )


def firings(request: Request) -> Response:
    name, state = (request.query_params.get(each) or None for each in ("rule", "state"))
    limit = number(request, "limit", 50, _MOST_ROWS)
    with connected(request) as connection:
        found = operating.list_firings(connection, rule=name, state=state, limit=limit + 1)
        names = sorted(stored_rules.load(connection))
    return render(
        request,
        "firings",
        firings=found[:limit],
        has_more=len(found) > limit,
        more=min(4 * limit, _MOST_ROWS),
        rules=names,
        states=STATES,
        rule=name,
        state=state,
    )


def firing(request: Request) -> Response:
    id = request.query_params.get("id", "")
    with connected(request) as connection:
        if not (found := operating.list_firings(connection, id=id)):
            raise HTTPException(404, f"there is no firing {id}")
        record = MatchRecord.from_json(found[0].record)
        fate = fates.of_firing(connection, operating.find_rule(connection, record.rule), found[0])
        timeline = timelines.of_firing(connection, found[0], record)
    return render(request, "firing", firing=found[0], record=record, fate=fate, timeline=timeline)


def why(request: Request) -> Response:
    query, default = request.query_params, asking.Bounds()
    name, key = query.get("rule"), query.getlist("key")
    limit = number(request, "limit", default.limit, _MOST_ROWS)
    search = number(request, "search", default.search, 2**62)
    fields, answer, problem = [], None, None
    with connected(request) as connection:
        names = sorted(stored_rules.load(connection))
        if name:
            fields = key_fields(
                plan_format.loads(operating.find_rule(connection, name).plan).rules[0]
            )
        if name and (key or not fields):
            try:
                until = parse_time_flag("until", query.get("until") or None)
                with _one_replay_at_a_time:
                    answer = asking.why(connection, name, key, asking.Bounds(limit, search, until))
            except EcaError as error:
                problem = str(error)
    return render(
        request,
        "why",
        status=400 if problem else 200,
        rules=names,
        rule=name,
        fields=fields,
        key=key,
        options={"until": query.get("until", ""), "limit": limit, "search": search},
        problem=problem,
        answer=answer,
        timeline=answer and timelines.of_answer(answer),
    )


def login(request: Request) -> Response:
    back = own_page(request.query_params.get("back"))
    if not request.app.state.access.needs_token:
        return RedirectResponse(back, 303)
    return render(request, "login", back=back, has_failed=False)

"""What has happened in a sandbox, as text for a failed test."""

from collections.abc import Iterable
from datetime import datetime
from textwrap import shorten

from eca.events import Event
from eca.matches import Match

SHOWN = 40
_WIDTH = 160


def timeline(events: Iterable[Event], matches: Iterable[tuple[Match, str]], now: datetime) -> str:
    """The latest events and matches as text. Each match is paired with its outcome."""
    entries = [(event.time, _event(event)) for event in events]
    entries += [(match.time, _match(match, outcome)) for match, outcome in matches]
    entries.sort(key=lambda entry: entry[0])
    lines = [f"  {_stamp(time)}  {shorten(text, _WIDTH)}" for time, text in entries[-SHOWN:]]
    heading = f"The last {SHOWN} things that happened" if len(entries) > SHOWN else "What happened"
    return "\n".join([f"{heading} (UTC):", *lines, f"  {_stamp(now)}  now"])


def _stamp(time: datetime) -> str:
    return time.replace(tzinfo=None).isoformat(" ", "milliseconds")


def _event(event: Event) -> str:
    fields = []
    for name, value in event.data.items():
        if event.old is not None and (old := event.old.get(name)) != value:
            fields.append(f"{name}={_value(old)}->{_value(value)}")
        elif value is not None:
            fields.append(f"{name}={_value(value)}")
    return " ".join([event.type, *fields])


def _match(match: Match, outcome: str) -> str:
    key = f" key={', '.join(map(_value, match.key))}" if match.key else ""
    return f"=> {match.rule}{key}: {outcome}"


def _value(value: object) -> str:
    return repr(value) if isinstance(value, str) else str(value)

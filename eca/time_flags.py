"""Parses a time that a user has typed, in a flag of a command or a field of the console."""

from eca_detectors.errors import EventError


def parse_time_flag(flag: str, text: str | None, timezone: str | None = None) -> int | None:
    """Parse an ISO time (in `timezone` if it has no offset) or epoch seconds, as microseconds."""
    from eca_reading import ConversionError, TextFormat, event_time

    try:
        return None if text is None else event_time(text, TextFormat(timezone=timezone))
    except ConversionError:
        raise EventError(
            f"{flag}: {text!r} is not a time such as 2024-03-01, 2024-03-01T10:00+01:00, "
            "or seconds since the epoch"
        ) from None

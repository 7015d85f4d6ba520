"""What is kept of an action's exception."""

import pytest

from eca.live.tracebacks import error_text, headline


def fail(error):
    raise error


def raised(error, cause=None):
    try:
        try:
            fail(error)
        except BaseException as caught:
            raise caught from cause
    except BaseException as caught:
        return caught


def group(*members):
    return raised(ExceptionGroup("unhandled errors in a TaskGroup", list(members)))


def deep(levels):
    error = raised(OSError("the root"))
    for level in range(levels):
        error = raised(KeyError(level), error)
    return error


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (raised(ValueError("plain")), "ValueError: plain"),
        (ValueError("never raised"), "ValueError: never raised"),
        (raised(ValueError("x" * 50_000)), "ValueError: xxx"),
        (raised(ValueError("first\n" + "more\n" * 10_000)), "ValueError: first"),
        (raised(ValueError("\n\n    SELECT nothing\n")), "ValueError: SELECT nothing"),
        (group(raised(ValueError("\n  second line"))), "ValueError: second line"),
        (raised(KeyError("outer"), raised(OSError("inner"))), "KeyError: 'outer'"),
        (raised(OSError("remote\nTraceback (most recent call last):\nFoo: x")), "OSError: remote"),
        (group(raised(OSError("one")), raised(KeyError("two"))), "OSError: one"),
        (group(OSError("one")), "OSError: one"),
        (group(raised(OSError("y" * 50_000))), "OSError: yyy"),
        (group(group(raised(OSError("nested"))), KeyError()), "OSError: nested"),
        (group(raised(KeyError(1), raised(OSError("inner")))), "KeyError: 1"),
        (raised(KeyError(2), group(raised(OSError("inner")))), "KeyError: 2"),
        (deep(100), "KeyError: 99"),
    ],
)
def test_the_name_and_the_traceback_are_kept(error, expected):
    text = error_text(error)
    assert headline(text).startswith(expected)
    assert len(text) <= 20_000
    assert ("in raised" in text) == (error.__traceback__ is not None)


def test_a_text_that_was_cut_at_its_start_still_has_a_headline():
    assert headline("xxx\nyyy") == "xxx"
    assert headline(None) is None

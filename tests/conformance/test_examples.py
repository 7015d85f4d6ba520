"""Corners of the language that random rules do not reach."""

from datetime import timedelta
from decimal import Decimal

from eca import Avg, Event, EventType, Max, Not, Or, Scan, Seq, Sum, detect

Number, Word = EventType("number", x=int), EventType("word", x=str, only=int)


def selected(pattern, events):
    return [tuple(match.values.values()) for match in detect(pattern, events)]


def test_a_field_that_one_branch_lacks_is_null_there():
    word = Word.named("e")
    events = [Event("number", 1, {"x": 1, "only": 7}), Event("word", 2, {"only": 8})]
    assert selected(Or(Number.named("e"), word).select(v=word["only"]), events) == [(None,), (8,)]


def test_a_field_may_have_another_type_where_the_expression_does_not_look():
    second = Number.named("second")
    rising = Scan(Number, second, within=9).where(second["x"] > second.previous["x"])
    events = [
        Event("number", 1, {"x": 1}),
        Event("number", 2, {"x": 2}),
        Event("word", 3, {"x": "a"}),
    ]
    assert selected(Seq(rising, Word).select(x=Word["x"]), events) == [("a",)]

    shared = Or(Number.named("e").having(Number["x"] > 1), Word.named("e"))
    assert [match["e"].seq for match in detect(shared, events)] == [2, 3]


def test_a_not_may_repeat_a_name():
    events = [Event("number", time, {"x": time}) for time in (1, 2, 9)]
    pattern = Seq(Number, Not(Number), within=3).select(x=Number["x"])
    assert selected(pattern, events) == [(2,), (9,)]


def test_durations_as_fields():
    call = EventType("call", took=timedelta)
    events = [Event("call", 1, {"took": timedelta(seconds=seconds)}) for seconds in (1, 2)]
    took = call["took"]
    pattern = call.where(took > 1.5).select(
        mean=Avg(took, within=1),
        total=Sum(took, within=1),
        longest=Max(took, within=1, default="0s"),
        half=took / 2,
        share=took / "8s",
        end=call.time + took - call.time,
    )
    seconds = [timedelta(seconds=count) for count in (1.5, 3, 2, 1)]
    assert selected(pattern, events) == [(*seconds, 0.25, timedelta(seconds=2))]


def test_a_key_inside_json_meets_a_plain_field():
    hook = EventType("hook", body=dict)
    events = [Event("number", 1, {"x": 2**53 + 1})]
    events += [Event("hook", 2, {"body": {"id": id_}}) for id_ in (2**53, 2**53 + 1, "text")]
    matches = detect(Seq(Number.by("x"), hook.by(hook["body"]["id"])), events)
    assert [(match.key, match["hook"].seq) for match in matches] == [((Decimal(2**53 + 1),), 3)]

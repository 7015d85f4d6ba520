"""The picture of a graph is well-formed, legible, and shows users' text as text."""

import random
from itertools import combinations
from xml.etree import ElementTree

from eca import EventType, Insert, Rules, Seq
from eca.compiler import compile_plan
from eca.explain.graph import graph_of, to_svg
from tests.conformance.random_patterns import PatternMaker

SVG = "{http://www.w3.org/2000/svg}"


def picture(rules, rule=None):
    return ElementTree.fromstring(to_svg(graph_of(compile_plan(rules)), rule))


def test_boxes_lie_inside_the_picture_and_apart():
    rng = random.Random(3)
    for _ in range(30):
        rules = Rules()
        for number in range(4):
            rules.add(PatternMaker(rng).rule(depth=2), name=f"rule {number}")
        svg = picture(rules)
        boxes = [
            [float(rect.get(side)) for side in ("x", "y", "width", "height")]
            for rect in svg.findall(f"{SVG}g/{SVG}rect")
        ]
        assert len(boxes) >= 8
        for x, y, width, height in boxes:
            assert 0 < x < x + width < float(svg.get("width"))
            assert 0 < y < y + height < float(svg.get("height"))
        for (x, y, _, height), (other_x, other_y, _, other_height) in combinations(boxes, 2):
            assert x != other_x or y + height < other_y or other_y + other_height < y


def test_one_rule_can_be_drawn_alone():
    rules = Rules()
    rules.add(EventType("a"), name="one")
    rules.add(EventType("b"), name="other")
    assert [title.text.split()[0] for title in picture(rules, "other").iter(f"{SVG}title")] == [
        "b",
        "other",
    ]


def test_users_text_stays_text():
    hostile = "<script>&\x01"
    leaf = EventType("<b>", **{hostile: str}).where(**{hostile: "</svg>"})
    svg = picture(leaf)
    assert {element.tag.removeprefix(SVG) for element in svg.iter()} == {
        *("svg", "rect", "g", "title", "text", "path")
    }
    assert "<script>&\\x01 == '</svg>'" in "".join(svg.itertext())
    assert "<b>" not in leaf._repr_html_()


def test_a_notebook_shows_a_pattern_or_what_it_lacks():
    assert "<svg" in Seq(EventType("a"), EventType("b"))._repr_html_()
    assert "given by name" in Insert("orders")._repr_html_()

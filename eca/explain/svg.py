"""Draws a graph as SVG. It has no script, style sheet or id, so a page can hold it inline."""

import textwrap
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape

from eca.explain.layout import BoxLayout

_LINE_LENGTH = 38
_MOST_LINES = 9
_CHARACTER = 7.3  # the width of one, in a monospace font of 12 pixels
_LINE = 16
_PADDING = 10
_MARGIN = 16
_BETWEEN_COLUMNS = 56
_FONT = "ui-monospace, Menlo, Consolas, 'DejaVu Sans Mono', monospace"
_INK, _FAINT_INK, _EDGE = "#1c2430", "#566070", "#7b8494"
_FILL_AND_STROKE = {
    "leaf": ("#f1f4f8", "#a9b3c2"),
    "operator": ("#e6f0fd", "#5b8fd6"),
    "rule": ("#e5f6ea", "#4c9f68"),
}


@dataclass(frozen=True)
class Box:
    """`role` is "leaf", "operator" or "rule". `watched` are the inputs that bind no name."""

    index: int
    role: str
    title: str
    details: Sequence[str] = ()
    notes: Sequence[str] = ()
    inputs: Sequence[int] = ()
    watched: Sequence[int] = ()
    shared: bool = False


def draw(boxes: Sequence[Box]) -> str:
    """The boxes must be listed with inputs before their readers."""
    picture = _Picture(boxes)
    shapes = [edge for box in boxes for edge in picture.edges(box)]
    shapes += [picture.box(box) for box in boxes]
    width, height = picture.size
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" role="img" aria-label="Operator graph" '
        f'width="{width:.0f}" height="{height:.0f}" viewBox="0 0 {width:.0f} {height:.0f}" '
        f'font-family="{_FONT}" font-size="12">\n'
        f'<rect width="100%" height="100%" rx="8" fill="#fff"/>\n'
        + "\n".join(shapes)
        + "\n</svg>\n"
    )


class _Picture:
    def __init__(self, boxes: Sequence[Box]) -> None:
        self._lines = {box.index: _lines(box) for box in boxes}
        heights = {index: len(lines) * _LINE + 2 * _PADDING for index, lines in self._lines.items()}
        self._layout = BoxLayout(heights, {box.index: box.inputs for box in boxes})
        self._widths: dict[int, float] = {}
        for index, column in self._layout.columns.items():
            longest = max(_cells(text) for text, _ in self._lines[index])
            width = longest * _CHARACTER + 2 * _PADDING
            self._widths[column] = max(self._widths.get(column, 0), width)
        self._lefts: dict[int, float] = {}
        right = _MARGIN - _BETWEEN_COLUMNS if boxes else 0.0
        for column in sorted(self._widths, reverse=True):
            self._lefts[column] = right + _BETWEEN_COLUMNS
            right = self._lefts[column] + self._widths[column]
        self.size = right + _MARGIN, self._layout.height + 2 * _MARGIN

    def box(self, box: Box) -> str:
        column, height = self._layout.columns[box.index], self._layout.heights[box.index]
        left, top = self._lefts[column], _MARGIN + self._layout.middles[box.index] - height / 2
        fill, stroke = _FILL_AND_STROKE[box.role]
        whole = escape("\n".join(map(_printable, [box.title, *box.details, *box.notes])))
        texts = "".join(
            f'<text x="{left + _PADDING:.0f}" y="{top + _PADDING + 12 + row * _LINE:.0f}" {style}>'
            f"{escape(text)}</text>"
            for row, (text, style) in enumerate(self._lines[box.index])
        )
        return (
            f'<g><title>{whole}</title><rect x="{left:.0f}" y="{top:.0f}" '
            f'width="{self._widths[column]:.0f}" height="{height:.0f}" rx="6" fill="{fill}" '
            f'stroke="{stroke}" stroke-width="{3 if box.shared else 1}"/>{texts}</g>'
        )

    def edges(self, box: Box) -> Iterator[str]:
        layout = self._layout
        sources = sorted(set(box.inputs), key=lambda source: self._last_level(source, box.index))
        spacing = min(14, layout.heights[box.index] / (len(sources) + 1))
        for port, source in enumerate(sources):
            column = layout.columns[source]
            x, y = self._lefts[column] + self._widths[column], _MARGIN + layout.middles[source]
            path = f"M{x:.0f} {y:.0f}"
            for crossed, level in layout.lanes[source, box.index]:
                path += _curve(x, y, self._lefts[crossed], _MARGIN + level)
                x, y = self._lefts[crossed] + self._widths[crossed], _MARGIN + level
                path += f"H{x:.0f}"
            end = self._lefts[layout.columns[box.index]]
            level = _MARGIN + layout.middles[box.index] + (port - (len(sources) - 1) / 2) * spacing
            dashes = ' stroke-dasharray="5 4"' * (source in box.watched)
            yield (
                f'<path d="{path}{_curve(x, y, end - 8, level)}" fill="none" stroke="{_EDGE}" '
                f'stroke-width="1.3"{dashes}/>'
                f'<path d="M{end:.0f} {level:.0f}l-8 -4v8z" fill="{_EDGE}"/>'
            )

    def _last_level(self, source: int, reader: int) -> float:
        lane = self._layout.lanes[source, reader]
        return lane[-1][1] if lane else self._layout.middles[source]


def _curve(x: float, y: float, to_x: float, to_y: float) -> str:
    half = (x + to_x) / 2
    return f"C{half:.0f} {y:.0f} {half:.0f} {to_y:.0f} {to_x:.0f} {to_y:.0f}"


def _lines(box: Box) -> list[tuple[str, str]]:
    """Each line that is shown, and its attributes. The whole text is in the box's tooltip."""
    details = [line for detail in box.details for line in _wrapped(detail)]
    if len(details) > _MOST_LINES:
        details[_MOST_LINES - 1 :] = ["…"]
    return [
        *((line, f'fill="{_INK}" font-weight="bold"') for line in _wrapped(box.title)),
        *((line, f'fill="{_INK}"') for line in details),
        *(
            (line, f'fill="{_FAINT_INK}" font-style="italic"')
            for n in box.notes
            for line in _wrapped(n)
        ),
    ]


def _wrapped(text: str) -> list[str]:
    shown = _printable(text[: _LINE_LENGTH * _MOST_LINES])
    # SVG drops ordinary spaces at the start of a line.
    return textwrap.wrap(shown, _LINE_LENGTH, subsequent_indent="\u00a0\u00a0") or [""]


def _printable(text: str) -> str:
    """XML has no way to write most control characters."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _cells(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)

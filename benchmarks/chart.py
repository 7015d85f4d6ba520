"""Draws the chart of docs/benchmarks.md from the page's own tables, so that the two agree."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

ENGINE = "eca"
UNITS = {"k": 1e3, "M": 1e6}
STYLE = {"svg.fonttype": "none", "svg.hashsalt": ENGINE, "font.size": 10}


def relative_speeds(sections: list[str]) -> dict[str, dict[str, float]]:
    """For each workload, each contender's speed over that of the engine in the same run."""
    speeds: dict[str, dict[str, float]] = {}
    for section in sections:
        if not section.startswith("|"):
            continue  # not measured
        lines = section.split("\n\n")[0].splitlines()
        header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
        for column, workload in enumerate(header[1:], 1):
            cells = {row[0]: row[column] for row in rows if row[column]}
            rates = {name: float(cell[:-1]) * UNITS[cell[-1]] for name, cell in cells.items()}
            for name, rate in rates.items():
                speeds.setdefault(workload, {})[name] = rate / rates[ENGINE]
    return speeds


def draw(sections: list[str], path: Path) -> None:
    speeds = relative_speeds(sections)
    names = list(dict.fromkeys(name for each in speeds.values() for name in each))
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(9, 1 + 0.3 * len(names)), layout="constrained")
        figure.suptitle("Speed relative to eca on one thread (longer is faster)")
        panels = figure.subplots(1, len(speeds), sharey=True)
        for panel, (workload, speed) in zip(panels, speeds.items(), strict=True):
            colors = ["#1f66b5" if name == ENGINE else "#a9b1ba" for name in names]
            bars = panel.barh(names, [speed.get(name, 0) for name in names], color=colors)
            labels = [f"{speed[name]:.2g}x" if name in speed else "no such query" for name in names]
            panel.bar_label(bars, labels, padding=3)
            panel.set(title=workload, xticks=[], xlim=(0, 1.25 * max(speed.values())))
            panel.spines[["top", "right", "bottom"]].set_visible(False)
            panel.tick_params(length=0)
        panels[0].invert_yaxis()
        figure.savefig(path, metadata={"Date": None})

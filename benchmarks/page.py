"""Prints a benchmark's tables, and stores them between two comments in docs/benchmarks.md."""

import argparse
import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

from benchmarks.harness import Results

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
_MEASURED_ON = "Measured on"


def add_modes(parser: argparse.ArgumentParser) -> None:
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--quick", action="store_true", help="a tenth of the work, one round")
    mode.add_argument("--write", action="store_true", help="store the figures in the docs")


def publish(name: str, results: Results, store: bool) -> None:
    """Print the results, and with `store` replace the page's section `name`."""
    software = [f"With {', '.join(results.software)}."] if results.software else []
    print(*results.tables, *results.diagnostics, *software, machine(), sep="\n\n", flush=True)
    if store and results.tables:
        set_machine(machine())
        write(name, "\n\n".join([*results.tables, *software]))


def set_machine(sentence: str, page: Path = PAGE) -> None:
    """Name the page's machine. Figures from another one say so, until they are measured again."""
    previous = read("machine", page)
    for name in re.findall(r"<!-- (\w+): begin -->", page.read_text(encoding="utf-8")):
        figures, found, rest = read(name, page).partition(_MEASURED_ON)
        own = found + rest or previous
        write(name, f"{figures.strip()}\n\n{own * (own != sentence)}".strip(), page)
    write("machine", sentence, page)


def _span(text: str, name: str) -> tuple[int, int]:
    found = re.search(rf"<!-- {name}: begin -->\n(.*?)<!-- {name}: end -->", text, re.DOTALL)
    if found is None:
        raise ValueError(f"the page lacks <!-- {name}: begin --> or <!-- {name}: end -->")
    return found.span(1)


def read(name: str, page: Path = PAGE) -> str:
    text = page.read_text(encoding="utf-8")
    return text[slice(*_span(text, name))].strip()


def write(name: str, content: str, page: Path = PAGE) -> None:
    text = page.read_text(encoding="utf-8")
    start, stop = _span(text, name)
    page.write_text(f"{text[:start]}\n{content}\n\n{text[stop:]}", encoding="utf-8")


def machine() -> str:
    """The hardware and the versions that all benchmarks share, as a sentence."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    hardware = f"{_processor()} ({os.cpu_count()} CPUs, {memory:.0f} GiB, {platform.system()})"
    software = [f"Python {platform.python_version()}", *versions("NumPy", "Numba", "PyArrow")]
    return f"{_MEASURED_ON} {hardware} with eca {version('eca-engine')}, {', '.join(software)}."


def versions(*packages: str) -> list[str]:
    return [f"{package} {version(package)}" for package in packages]


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.+)", info.read_text()) if info.exists() else []
    return names[0] if names else platform.processor() or platform.machine()

"""Keeps each suite's tables in docs/benchmarks.md, between two comments that name the suite."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"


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


def provenance(*more: str) -> str:
    """The hardware and the versions, as a sentence."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    machine = f"{_processor()} ({os.cpu_count()} CPUs, {memory:.0f} GiB, {platform.system()})"
    software = [
        f"Python {platform.python_version()}",
        *versions("NumPy", "Numba", "PyArrow"),
        *more,
    ]
    return f"Measured on {machine} with eca {version('eca-engine')}, {', '.join(software)}."


def versions(*packages: str) -> list[str]:
    return [f"{package} {version(package)}" for package in packages]


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.+)", info.read_text()) if info.exists() else []
    return names[0] if names else platform.processor() or platform.machine()

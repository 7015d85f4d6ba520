"""Assembles the CUDA source, with the constants and structures that it shares with Python.

Those are generated from their Python definitions, so that the two sides cannot drift apart. The
source is the same for all rules.
"""

from importlib.resources import files
from typing import Any, NamedTuple, get_type_hints

import numpy as np

from eca_detectors import opcodes
from eca_detectors.native.wide import DECIMAL_ONE
from eca_detectors.operators import candidates
from eca_detectors.operators.folds import Fold
from eca_detectors.operators.step import StepRole
from eca_detectors.operators.window import FEW_ROWS, VALUE
from eca_detectors.plan import INFINITE_TIME, Kind
from eca_detectors.program import instructions
from eca_detectors.values import rows
from eca_detectors.values.layout import words_of
from eca_detectors.values.rows import Words

COMPILE_OPTIONS = (
    "--std=c++17",
    "--fmad=false",  # a fused multiply-add rounds unlike the CPU
    "--maxrregcount=80",  # or the rare wide arithmetic would halve the threads that run at once
)

MAX_REGISTERS = 16
SORT_FAN_IN = 8
TILE_ROWS = 16

# A window to measure is a row header, which says where it ends, and then these.
WINDOW_START, WINDOW_BLOCK, WINDOW_WORDS = range(rows.HEADER_WORDS, rows.HEADER_WORDS + 3)

_KERNEL_FILES = ("values", "wide", "interpreter", "segments", "probe", "window")


class SegmentView(NamedTuple):
    rows: int  # an address
    size: int  # in rows
    oldest: int  # no row's time lies outside these two
    newest: int
    tiles: int  # an address, or 0


class StoreView(NamedTuple):
    width: int
    indexed: Words
    segments: Words  # each a SegmentView, oldest first


def cuda_source() -> str:
    constants = [
        f"[[maybe_unused]] constexpr word {name} = (word){value % 2**64:#x}ULL;"
        for name, value in _constants().items()
    ]
    structures = map(_declaration, (candidates.Criteria, Fold, SegmentView, StoreView))
    return "\n".join([_text("words"), *constants, *structures, *map(_text, _KERNEL_FILES)])


def packed(structure: tuple[Any, ...]) -> Words:
    """Packs a named tuple as the words of its C structure, followed by those of its arrays."""
    arrays = [value.ravel() for value in structure if isinstance(value, np.ndarray)]
    fields: list[int] = []
    end = len(structure) + len(arrays)
    for value in structure:
        if isinstance(value, np.ndarray):
            fields += [end - len(fields), value.size]
            end += value.size
        else:
            fields.append(value)
    return np.concatenate([np.array(fields, np.int64), *arrays])


def _text(name: str) -> str:
    return (files(__package__) / "cuda" / f"{name}.cu").read_text(encoding="utf-8")


def _declaration(structure: type) -> str:
    kinds = get_type_hints(structure).items()
    fields = " ".join(f"{'word' if kind is int else 'List'} {name};" for name, kind in kinds)
    return f"struct {structure.__name__} {{ {fields} }};"


def _constants() -> dict[str, int]:
    constants = {
        name: value
        for module in (opcodes, instructions, candidates, rows)
        for name, value in vars(module).items()
        if name.isupper() and not name.startswith("_") and isinstance(value, int)
    }
    constants["NULL_WORD"] = constants.pop("NULL")  # which C++ has a meaning for
    return constants | {
        **{role.name: role.value for role in StepRole},
        "BINDING_WORDS": candidates.NO_BINDINGS.shape[1],
        "DECIMAL_ONE_HIGH": DECIMAL_ONE >> 64,
        "DECIMAL_ONE_LOW": DECIMAL_ONE % 2**64,
        "DECIMAL_WORDS": words_of(Kind.DECIMAL),
        "FEW_ROWS": FEW_ROWS,
        "INFINITE_TIME": INFINITE_TIME,
        "INT_WORDS": words_of(Kind.INT),
        "MAX_REGISTERS": MAX_REGISTERS,
        "SORT_FAN_IN": SORT_FAN_IN,
        "TILE_ROWS": TILE_ROWS,
        "VALUE": VALUE,
        "WINDOW_BLOCK": WINDOW_BLOCK,
        "WINDOW_START": WINDOW_START,
        "WINDOW_WORDS": WINDOW_WORDS,
    }

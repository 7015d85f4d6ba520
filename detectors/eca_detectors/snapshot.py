"""An engine's state as bytes, in a format that does not depend on how kernels lay it out.

It is a zip archive. `manifest.json` has the version, the clock, the stopped rules and the canonical
hash of every operator that has state. `HASH/STORE.arrow` is an Arrow IPC stream of one store's
entries, if it has any: `time`, `seq`, `key`, and a column for each name, field and mark. Values are
as in an event table, a mark is a struct of `time` and `seq`, and a tuple is a list of entries.
"""

import dataclasses
import io
import json
import zipfile
import zlib
from types import TracebackType
from typing import Self

import pyarrow as pa

from eca_detectors.clock import Clock
from eca_detectors.errors import LimitError, SnapshotError
from eca_detectors.graph.graph import Graph
from eca_detectors.plan_format import canonical_hash
from eca_detectors.values.columns import contiguous, from_words, to_words
from eca_detectors.values.groups import intern_groups, members_of
from eca_detectors.values.keys import attached, detached
from eca_detectors.values.layout import Bound, Computed, Field, Group, Layout, Mark, Search, Slot
from eca_detectors.values.pool import Pool
from eca_detectors.values.rows import KEY, NULL, SEQ, TIME, Rows, Words, blank, in_order, joined

VERSION = 1

_MANIFEST = "manifest.json"
_DAMAGE = (
    zipfile.BadZipFile, zlib.error, pa.ArrowException, OSError, EOFError,
    KeyError, TypeError, ValueError, RuntimeError,
)  # fmt: skip


def write(graph: Graph, clock: Clock) -> bytes:
    hashes, data = _hashes(graph), io.BytesIO()
    manifest = {
        "version": VERSION,
        "clock": dataclasses.asdict(clock),
        "stopped": {rule: str(error) for rule, error in graph.failures.items()},
        "operators": sorted(hashes),
    }
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_MANIFEST), json.dumps(manifest))
        for hashed, numbers in hashes.items():
            for name, store in graph.operators[numbers[0]].stores.items():
                if held := [each for n in numbers if len(each := graph.operators[n].stores[name])]:
                    rows = joined([each.rows() for each in held], store.layout.width)
                    entries = _entries(rows, store.layout, graph.pool)
                    archive.writestr(zipfile.ZipInfo(f"{hashed}/{name}.arrow"), _stream(entries))
    return data.getvalue()


class Reader:
    """Inside its `with`, whatever is wrong with the bytes becomes a SnapshotError."""

    def __init__(self, state: bytes) -> None:
        with self:
            self._archive = zipfile.ZipFile(io.BytesIO(state))
            self._manifest = json.loads(self._archive.read(_MANIFEST))
            if self._manifest["version"] != VERSION:
                raise SnapshotError(
                    f"the snapshot has format {self._manifest['version']}, and this release of "
                    f"eca reads format {VERSION}: upgrade eca"
                )
            if self._archive.testzip() is not None:
                raise zipfile.BadZipFile("a checksum does not match")
            self.clock = Clock(**self._manifest["clock"])

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if isinstance(error, _DAMAGE):
            raise SnapshotError(f"the snapshot is damaged: {error}") from error

    def load(self, graph: Graph) -> None:
        stopped = self._manifest["stopped"].items()
        if failures := {rule: LimitError(why) for rule, why in stopped if rule in graph.of_rule}:
            graph.stop(failures)
        known, files = set(self._manifest["operators"]), set(self._archive.namelist())
        for hashed, (number,) in _hashes(graph).items():
            operator = graph.operators[number]
            if hashed not in known:
                raise _other_rules(graph, number)
            for name, store in operator.stores.items():
                if (file := f"{hashed}/{name}.arrow") in files:
                    table = pa.ipc.open_stream(self._archive.read(file)).read_all()
                    table.validate(full=True)
                    try:
                        rows = _rows(contiguous(table["entry"]), store.layout, graph.pool)
                    except KeyError:
                        raise _other_rules(graph, number) from None
                    operator.restore(name, in_order(rows))
            graph.due[number] = operator.due
        graph.renew_holds()


def _other_rules(graph: Graph, number: int) -> SnapshotError:
    rule = next(rule for rule, numbers in graph.of_rule.items() if number in numbers)
    return SnapshotError(
        f"the snapshot is of other rules: it lacks the state of {rule!r}, which is new or changed"
    )


def _hashes(graph: Graph) -> dict[str, list[int]]:
    return {
        canonical_hash(*part, role): numbers for (part, role), numbers in graph.copies().items()
    }


def _stream(entries: pa.Array) -> bytes:
    table, sink = pa.table({"entry": entries}), pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def _column_name(slot: Slot) -> str:
    match slot:
        case Bound(name) | Group(name):
            return json.dumps(["name", name])
        case Field(name, Search(input_, expression)):
            return json.dumps(["field", name, input_.column, expression])
        case Field(name, feature) if not isinstance(feature, Search):
            return json.dumps(["field", name, feature.column])
        case Mark(label) | Computed(str(label)):
            return json.dumps(["own", label])
        case _:
            raise TypeError(f"state cannot hold {slot}")


def _entries(rows: Rows, layout: Layout, pool: Pool) -> pa.Array:
    columns = {
        **_position(rows[:, TIME : SEQ + 1]),
        "key": detached(rows[:, KEY], layout.key_kinds, pool),
    }
    for slot in layout.slots:
        words = rows[:, layout.span(slot)]
        if isinstance(slot, Field | Computed):
            column = from_words(words, slot.kind, pool)
        elif isinstance(slot, Group):
            offsets, members = members_of(words[:, 0], slot, pool)
            column = pa.LargeListArray.from_arrays(offsets, _entries(members, slot.members, pool))
        elif isinstance(slot, Mark):
            column = _struct(_position(words))
        else:
            column = pa.array(words[:, 0].copy(), mask=words[:, 0] == NULL)
        columns[_column_name(slot)] = column
    return _struct(columns)


def _rows(entries: pa.Array, layout: Layout, pool: Pool) -> Rows:
    rows = blank(len(entries), layout.width)
    rows[:, TIME], rows[:, SEQ] = entries.field("time"), entries.field("seq")
    rows[:, KEY] = attached(entries.field("key"), layout.key_kinds, pool)
    for slot in layout.slots:
        column, words = entries.field(_column_name(slot)), rows[:, layout.span(slot)]
        if isinstance(slot, Field | Computed):
            words[:] = to_words(column, slot.kind, pool)
        elif isinstance(slot, Group):
            members = _rows(column.values, slot.members, pool)
            words[:, 0] = intern_groups(column.offsets.to_numpy(), members, pool)
        elif isinstance(slot, Mark):
            words[:, 0], words[:, 1] = column.field("time"), column.field("seq")
        else:
            words[:, 0] = column.fill_null(NULL)
    return rows


def _position(words: Words) -> dict[str, pa.Array]:
    return {"time": pa.array(words[:, 0].copy()), "seq": pa.array(words[:, 1].copy())}


def _struct(columns: dict[str, pa.Array]) -> pa.Array:
    return pa.StructArray.from_arrays(list(columns.values()), names=list(columns))

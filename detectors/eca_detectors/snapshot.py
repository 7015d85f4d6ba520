"""The snapshot format: rules' state as bytes, independent of how kernels lay it out.

It is a zip archive. `manifest.json` has the version, the clock, the stopped rules and the canonical
hash of every operator that has state. `HASH/STORE.arrow` is an Arrow IPC stream of one store's
entries (see `state/entries.py`), if it has any. tests/engine/test_snapshot_names.py pins the names.
"""

import dataclasses
import io
import json
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

import pyarrow as pa

from eca_detectors.clock import Clock
from eca_detectors.errors import LimitError, SnapshotError
from eca_detectors.event_table import contiguous, table_from_bytes, table_to_bytes
from eca_detectors.rule_state import RuleState, Stores

VERSION = 1

_MANIFEST = "manifest.json"
_DAMAGE = (
    zipfile.BadZipFile, zlib.error, pa.ArrowException, OSError, EOFError,
    KeyError, TypeError, ValueError, RuntimeError,
)  # fmt: skip


def write(states: Iterable[RuleState], clock: Clock, stopped: Mapping[str, LimitError]) -> bytes:
    """Writes one snapshot. The states must agree on the operators that they share."""
    operators: dict[str, Stores] = {}
    if not all(_add(operators, state) for state in states):
        raise SnapshotError("rules that differ in the state of an operator need a snapshot each")
    manifest = {
        "version": VERSION,
        "clock": dataclasses.asdict(clock),
        "stopped": {rule: str(error) for rule, error in stopped.items()},
        "operators": sorted(operators),
    }
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_MANIFEST), json.dumps(manifest))
        for hashed, stores in operators.items():
            for name, entries in stores.items():
                stream = table_to_bytes(pa.table({"entry": entries}), "zstd")
                archive.writestr(zipfile.ZipInfo(f"{hashed}/{name}.arrow"), stream)
    return data.getvalue()


def write_all(states: Mapping[str, RuleState]) -> list[tuple[list[str], bytes]]:
    """Writes one engine's states as snapshots, and returns the rules in each with its bytes.

    There are several if rules that began at different times differ in a subexpression's state.
    """
    bins: list[tuple[list[str], dict[str, Stores]]] = []
    for rule, state in states.items():
        rules = next((rules for rules, operators in bins if _add(operators, state)), None)
        if rules is None:
            bins.append((rules := [], dict(state.operators)))
        rules.append(rule)
    return [
        (rules, write([states[rule] for rule in rules], states[rules[0]].clock, {}))
        for rules, _ in bins
    ]


def read(data: bytes) -> tuple[RuleState, dict[str, LimitError]]:
    """Returns the state, which serves any rule in the snapshot, and the rules that had stopped."""
    with damage_reported():
        archive = zipfile.ZipFile(io.BytesIO(data))
        manifest = json.loads(archive.read(_MANIFEST))
        if manifest["version"] != VERSION:
            raise SnapshotError(
                f"the snapshot has format {manifest['version']}, and this release of "
                f"eca reads format {VERSION}: upgrade eca"
            )
        if archive.testzip() is not None:
            raise zipfile.BadZipFile("a checksum does not match")
        state = RuleState(Clock(**manifest["clock"]), _Operators(archive, manifest["operators"]))
        return state, {rule: LimitError(why) for rule, why in manifest["stopped"].items()}


@contextmanager
def damage_reported() -> Iterator[None]:
    """Turns any error that damaged bytes can cause into a SnapshotError."""
    try:
        yield
    except _DAMAGE as error:
        raise SnapshotError(f"the snapshot is damaged: {error}") from error


class _Operators(Mapping[str, Stores]):
    """A snapshot's operators, unpacked on demand, since one rule of hundreds may be restored."""

    def __init__(self, archive: zipfile.ZipFile, hashes: Iterable[str]) -> None:
        self._archive = archive
        self._files: dict[str, dict[str, str]] = {hashed: {} for hashed in hashes}
        for file in archive.namelist():
            hashed, _, name = file.removesuffix(".arrow").partition("/")
            if hashed in self._files:
                self._files[hashed][name] = file
        self._unpacked: dict[str, Stores] = {}

    def __getitem__(self, hashed: str) -> Stores:
        if hashed not in self._unpacked:
            files = self._files[hashed]
            self._unpacked[hashed] = {name: self._entries(file) for name, file in files.items()}
        return self._unpacked[hashed]

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)

    def _entries(self, file: str) -> pa.Array:
        with damage_reported():
            return contiguous(table_from_bytes(self._archive.read(file))["entry"])


def _add(operators: dict[str, Stores], state: RuleState) -> bool:
    """Adds a rule's operators. Returns False, adding none, if one is there with another state."""
    if any(operators.get(hashed, own) is not own for hashed, own in state.operators.items()):
        return False
    operators.update(state.operators)
    return True

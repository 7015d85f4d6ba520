"""The answer of /health: this worker's own fault, and all that keeps any rule from firing."""

import threading
from collections.abc import Callable

from eca.live.status import status
from eca_storage import database
from eca_storage.errors import StorageError

# Seconds to wait for the database. A liveness probe gives up after one, by default.
_WAIT = 0.5
_STRICT_WAIT = 5.0


class Health:
    def __init__(self, url: str, fault: Callable[[], str | None]) -> None:
        self._url = url
        self._fault = fault
        self._lock = threading.Lock()
        self._reader: threading.Thread | None = None
        self._troubles: list[str] = []

    def check(self, *, strict: bool) -> tuple[bool, str]:
        """Whether it is healthy, and a line for each cause.

        A restart cannot mend a failing action or a wrong clock, so they count only if `strict`.
        """
        troubles = self._read_troubles(_STRICT_WAIT if strict else _WAIT)
        fault = self._fault()
        is_healthy = not fault and not (strict and troubles)
        first = fault or ("ok" if is_healthy else "rules are in trouble")
        return is_healthy, "".join(" ".join(line.split()) + "\n" for line in [first, *troubles])

    def _read_troubles(self, wait: float) -> list[str]:
        with self._lock:
            if self._reader is None or not self._reader.is_alive():
                self._reader = threading.Thread(target=self._read, name="eca-health", daemon=True)
                self._reader.start()
            reader = self._reader
        reader.join(wait)
        late = ["database: It is slow to answer, so this list may be out of date"]
        return self._troubles + (late if reader.is_alive() else [])

    def _read(self) -> None:
        try:
            with database.session(self._url) as connection:
                found = status(connection).troubles
        except StorageError as error:
            self._troubles = [f"database: {error}"]
            return
        self._troubles = [
            f"{each.kind}: {each.cause}" if each.rule is None
            else f"{each.kind} ({each.rule}): {each.cause}"
            for each in found
        ]  # fmt: skip

"""The worker's HTTP server, for /metrics and /health."""

import socket
import threading
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from eca.live.metrics import ActionMetrics, StatusMetrics
from eca.live.status import read_status
from eca_detectors.errors import EcaError
from eca_storage import database
from eca_storage.errors import StorageError

_TEXT = "text/plain; charset=utf-8"


class MetricsServer(ThreadingHTTPServer):
    def __init__(
        self,
        host: str,
        port: int,
        url: str,
        metrics: ActionMetrics,
        fault: Callable[[], str | None],
    ) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except (OSError, OverflowError) as error:
            raise EcaError(f"cannot serve metrics on {host}:{port}: {error}") from error
        self.port = self.server_port
        self.collectors = metrics.registry, StatusMetrics(url)
        self.health = HealthCheck(url, fault)
        threading.Thread(target=self.serve_forever, name="eca-metrics", daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: MetricsServer
    timeout = 10

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        match path:
            case "/metrics":
                body = b"".join(map(generate_latest, self.server.collectors))
                self._reply(HTTPStatus.OK, CONTENT_TYPE_LATEST, body)
            case "/health":
                strict = "strict" in parse_qs(query, keep_blank_values=True)
                is_healthy, text = self.server.health.check(strict=strict)
                code = HTTPStatus.OK if is_healthy else HTTPStatus.SERVICE_UNAVAILABLE
                self._reply(code, _TEXT, text.encode(errors="replace"))
            case _:
                self._reply(HTTPStatus.NOT_FOUND, _TEXT, b"try /metrics or /health\n")

    def log_message(self, format: str, *args: object) -> None:
        """Logs nothing, since a scrape comes every few seconds."""

    def _reply(self, code: HTTPStatus, content_type: str, body: bytes) -> None:
        self.send_response(code)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


# Seconds to wait for the database. A liveness probe gives up after one, by default.
_WAIT = 0.5
_STRICT_WAIT = 5.0


class HealthCheck:
    """Answers /health with this worker's own fault and the troubles of the status.

    The status is read on another thread, so that a slow database cannot time out the probe.
    """

    def __init__(self, url: str, fault: Callable[[], str | None]) -> None:
        self._url = url
        self._fault = fault
        self._lock = threading.Lock()
        self._reader: threading.Thread | None = None
        self._troubles: list[str] = []

    def check(self, *, strict: bool) -> tuple[bool, str]:
        """Returns whether the worker is healthy, and a text with one line for each cause.

        A restart cannot fix a failing action or a wrong clock, so these count only if `strict`.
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
                found = read_status(connection).troubles
        except StorageError as error:
            self._troubles = [f"database: {error}"]
            return
        self._troubles = [
            f"{each.kind}: {each.cause}" if each.rule is None
            else f"{each.kind} ({each.rule}): {each.cause}"
            for each in found
        ]  # fmt: skip

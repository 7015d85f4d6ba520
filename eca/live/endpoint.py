"""Serves a worker's /metrics and /health over HTTP."""

import socket
import threading
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from eca.live.health import Health
from eca.live.metrics import ActionMetrics, StatusMetrics
from eca_detectors.errors import EcaError

_TEXT = "text/plain; charset=utf-8"


class Endpoint(ThreadingHTTPServer):
    def __init__(
        self,
        host: str,
        port: int,
        url: str,
        metrics: ActionMetrics,
        trouble: Callable[[], str | None],
    ) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except (OSError, OverflowError) as error:
            raise EcaError(f"cannot serve metrics on {host}:{port}: {error}") from error
        self.port = self.server_port
        self.collectors = metrics.registry, StatusMetrics(url)
        self.health = Health(url, trouble)
        threading.Thread(target=self.serve_forever, name="eca-metrics", daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: Endpoint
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
        """A scrape every few seconds is not news."""

    def _reply(self, code: HTTPStatus, content_type: str, body: bytes) -> None:
        self.send_response(code)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

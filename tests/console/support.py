"""A console on a port of the loopback address, and plain requests to it."""

import http.client
import socket
import threading
from contextlib import contextmanager
from typing import NamedTuple
from urllib.parse import urlencode

from eca.console import app
from eca.console.security import AccessPolicy

MARKUP = "../<img src=x onerror=alert(1)>\"'&amp;"
TOKEN = "a token that is long enough"


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    text: str


class Served(NamedTuple):
    port: int

    def url(self, path="/", **query):
        return f"http://127.0.0.1:{self.port}{path}?{urlencode(query, doseq=True)}".rstrip("?")

    def get(self, path="/", headers=None, **query):
        return self._ask("GET", f"{path}?{urlencode(query, doseq=True)}", None, headers)

    def post(self, path, headers=None, **fields):
        return self._ask("POST", path, urlencode(fields), headers)

    def _ask(self, method, target, body, headers):
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        try:
            connection.request(method, target, body, headers or {})
            reply = connection.getresponse()
            return Reply(reply.status, reply.headers, reply.read().decode())
        finally:
            connection.close()


@contextmanager
def serving(url, allowed_hosts=(), token="", port=0):
    server = app.server_for(app.build(url, AccessPolicy("127.0.0.1", allowed_hosts, token)))
    with socket.create_server(("127.0.0.1", port)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            yield Served(listener.getsockname()[1])
        finally:
            server.should_exit = True
            thread.join()

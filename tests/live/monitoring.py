"""What an operator sees: the commands, /metrics and /health."""

import http.client

from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

from eca.cli import app
from tests.live.support import PATIENCE


def eca_says(*arguments):
    return CliRunner().invoke(app.build(), arguments, catch_exceptions=False).stdout


def get(port, path):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
    try:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


def samples(port):
    families = text_string_to_metric_families(get(port, "/metrics")[1])
    return {(s.name, *sorted(s.labels.values())): s.value for f in families for s in f.samples}

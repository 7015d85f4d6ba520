"""Who may use the console: which hosts it answers for, and the token."""

import hashlib
import hmac
import ipaddress
import re
import secrets
from collections.abc import Iterable

from eca_detectors.errors import EcaError

TOKEN_VARIABLE = "ECA_CONSOLE_TOKEN"
SHORTEST_TOKEN = 16

_HOST_HEADER = re.compile(r"(?:\[(?P<ipv6>[0-9a-f:.]+)\]|(?P<name>[\w.-]+))(?::[0-9]{1,5})?", re.A)


class Access:
    def __init__(self, address: str, allowed_hosts: Iterable[str] = (), token: str = "") -> None:
        """`address` is the one to listen on. It is refused here, before anything listens."""
        self._hosts = {address.lower(), *map(_allowed_host, allowed_hosts)}
        exposed = sorted(host for host in self._hosts if not _is_loopback(host))
        if exposed and not token:
            raise EcaError(
                f"{exposed[0]!r} is not a loopback address, so others could reach the console: "
                f"set {TOKEN_VARIABLE} to a secret of at least {SHORTEST_TOKEN} characters"
            )
        if token and len(token) < SHORTEST_TOKEN:
            raise EcaError(f"{TOKEN_VARIABLE} must have at least {SHORTEST_TOKEN} characters")
        self._token = token
        # Browsers send a cookie to every port of a host, so it must not be the token itself.
        self.session = secrets.token_urlsafe(32)

    @property
    def needs_token(self) -> bool:
        return bool(self._token)

    def is_token(self, given: str) -> bool:
        return self.needs_token and _equal(given, self._token)

    def is_session(self, given: str) -> bool:
        return _equal(given, self.session)

    def is_own_host(self, header: str, local_address: str | None) -> bool:
        """A foreign name means that another site has pointed its DNS at this machine."""
        host = _host_of(header)
        return host is not None and (host in {*self._hosts, local_address} or _is_loopback(host))


def _host_of(header: str) -> str | None:
    found = _HOST_HEADER.fullmatch(header.lower())
    return found and (found["ipv6"] or found["name"])


def _allowed_host(text: str) -> str:
    if (host := _host_of(text)) is None:
        raise EcaError(f"--allow-host takes a host's name, such as eca.example.com, not {text!r}")
    return host


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _equal(given: str, secret: str) -> bool:
    digests = (hashlib.sha256(text.encode(errors="replace")).digest() for text in (given, secret))
    return hmac.compare_digest(*digests)

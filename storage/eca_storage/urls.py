"""Parses the usual forms of a database address into a libpq URL, and hides passwords."""

import re
from urllib.parse import quote, unquote, urlencode

import psycopg
from psycopg.conninfo import conninfo_to_dict

from eca_storage.errors import DatabaseError

_URL = re.compile(r"(?:jdbc:)?(?P<scheme>[a-z][a-z0-9]*)(?:\+\w+)?://(?P<rest>.*)", re.I | re.S)
_SCHEMES = {"postgres", "postgresql", "pgsql", "postgis"}
_LOGIN = re.compile(r"(?P<user>[^:/?]*):(?P<password>.*)@(?P<place>[^@]*)", re.S)
# In `host:5432/shop?user=ann@example.org`, what precedes the @ is no password.
_PORT_AND_QUERY = re.compile(r"\d+(,[^/?]*)?(/[^?]*)?\?\w+=")
_LOGIN_IN_TEXT = re.compile(r"(://[^\s:/@]*:)\S{1,1000}@")
_PASSWORD_OPTION = re.compile(r"""(password=)('[^']*'|"[^"]*"|[^\s&'"]+)""", re.I)
_PLAIN_HOST = re.compile(r"[\w.-]+")
_SECRETS = ("password", "sslpassword", "oauth_client_secret")
# Options of asyncpg, JDBC and Prisma, which libpq would refuse.
_FOREIGN = {"pgbouncer", "schema", "connection_limit", "prepared_statement_cache_size"}
_SSL_MODES = {"true": "require", "false": "disable"}


def normalize(address: str) -> str:
    """A URL for libpq, from libpq's, SQLAlchemy's or JDBC's spelling, or from `key=value` pairs."""
    return build(parse(address))


def without_passwords(text: str) -> str:
    """Masks the passwords in any text, such as an exception that quotes an address."""
    return _PASSWORD_OPTION.sub(r"\1***", _LOGIN_IN_TEXT.sub(r"\1***@", text))


def redact(address: str) -> str:
    """Returns the address without its secrets, for showing to users."""
    return build({key: value for key, value in parse(address).items() if key not in _SECRETS})


def with_database(address: str, name: str) -> str:
    """The address of another database on the same server."""
    return build(parse(address) | {"dbname": name})


def parse(address: str) -> dict[str, str]:
    address = address.strip()
    if url := _URL.fullmatch(address):
        if url["scheme"].lower() not in _SCHEMES:
            raise DatabaseError(f"eca needs Postgres, but the URL begins with {url['scheme']}://")
        address = f"postgresql://{_translate_options(_escape_login(url['rest']))}"
    try:
        options = conninfo_to_dict(address)
    except (psycopg.Error, UnicodeError):
        options = {}  # libpq's message is dropped, since it quotes the text, password and all.
    if not options and address != "postgresql://":
        raise DatabaseError(
            "the database address cannot be read: write postgresql://user:password@host:port/name, "
            "with only options that libpq knows"
        )
    return {key: str(value) for key, value in options.items()}


def build(options: dict[str, str]) -> str:
    rest = dict(options)
    login = quote(rest.pop("user", ""), safe="")
    if login and "password" in rest:
        login += ":" + quote(rest.pop("password"), safe="")
    host = rest.pop("host") if _PLAIN_HOST.fullmatch(rest.get("host", "")) else ""
    if host and rest.get("port", "").isdigit():
        host += ":" + rest.pop("port")
    name = quote(rest.pop("dbname", ""), safe="")
    query = urlencode(rest, quote_via=quote, safe="/")
    return f"postgresql://{login}{'@' if login else ''}{host}/{name}{'?' if query else ''}{query}"


def _escape_login(rest: str) -> str:
    """Quotes a pasted password with @, / or ?, part of which libpq would take for the host."""
    login = _LOGIN.fullmatch(rest)
    if not login or _PORT_AND_QUERY.match(login["password"]):
        return rest
    user, password = (quote(unquote(login[part]), safe="") for part in ("user", "password"))
    return f"{user}:{password}@{login['place']}"


def _translate_options(rest: str) -> str:
    place, _, query = rest.partition("?")
    options = []
    for option in filter(None, query.split("&")):
        key, _, value = option.partition("=")
        if key == "ssl":
            options.append(f"sslmode={_SSL_MODES.get(value.lower(), value)}")
        elif key not in _FOREIGN:
            options.append(option.replace("@", "%40"))
    return f"{place}?{'&'.join(options)}" if options else place

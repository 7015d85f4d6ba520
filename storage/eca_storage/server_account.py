"""The system account that runs the local server, since Postgres refuses to run as root."""

import os
import pwd
import subprocess
from pathlib import Path
from typing import Any

from eca_storage.errors import ToolchainError


def is_root() -> bool:
    return os.geteuid() == 0


def server_account() -> tuple[int, int]:
    """Returns the user and group ids: the caller's own, or for root an ordinary user's."""
    if not is_root():
        return os.geteuid(), os.getegid()
    for name in ("postgres", "nobody"):
        try:
            entry = pwd.getpwnam(name)
        except KeyError:
            continue
        return entry.pw_uid, entry.pw_gid
    raise ToolchainError(
        "Postgres does not run as root, and there is no user 'postgres' or 'nobody' to run it as: "
        "use an ordinary account, or pass --db"
    )


def run_as_server(*command: str | Path) -> subprocess.CompletedProcess[str]:
    identity: dict[str, Any] = {}
    if is_root():
        user, group = server_account()
        identity = {"user": user, "group": group, "extra_groups": []}
    # PGPORT, PGDATA and the like describe some other server.
    environment = {key: value for key, value in os.environ.items() if not key.startswith("PG")}
    return subprocess.run(
        command,
        cwd="/",
        env=environment | {"LC_ALL": "C"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
        **identity,
    )


def server_can_enter(directory: Path) -> bool:
    return run_as_server("/bin/sh", "-c", 'cd "$0"', directory).returncode == 0


def make_private(directory: Path) -> None:
    """Makes a directory that only the server's account can enter, or checks that it is one."""
    user, group = server_account()
    try:
        directory.mkdir(mode=0o700)
    except FileExistsError:
        if directory.lstat().st_uid != user:
            raise ToolchainError(
                f"{directory} belongs to another user: run eca as that user, or pass --db"
            ) from None
    else:
        if is_root():
            os.chown(directory, user, group)


def make_enterable(directory: Path) -> None:
    """Makes a directory of our own that the server's account can enter, whatever the umask."""
    try:
        directory.mkdir(parents=True)
    except FileExistsError:
        return
    directory.chmod(0o755)

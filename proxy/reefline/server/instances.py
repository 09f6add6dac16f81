"""The proxies that are running on a state folder.

Each keeps a file there, readable by its owner only, and holds a lock on it for as long as it lives. The lock is what
tells a live proxy from a killed one: its port and process id mean nothing in another container that shares the folder.
"""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import IO, Any, NamedTuple
from urllib.parse import urlsplit

from reefline.server import TOKEN_HEADER

if sys.platform != "win32":
    import fcntl


class Instance(NamedTuple):
    pid: int
    url: str
    token: str
    """The operator's."""

    @property
    def dashboard_url(self) -> str:
        return f"{self.url}/_reefline/#token={self.token}"

    def ask(self, page: str, method: str = "GET", timeout: float = 2.0) -> Any:
        """The JSON of a page under /_reefline/, or None if this instance doesn't give it."""
        connection = HTTPConnection(urlsplit(self.url).netloc, timeout=timeout)
        try:
            connection.request(method, f"/_reefline/{page}", headers={TOKEN_HEADER: self.token})
            reply = connection.getresponse()
            return json.loads(reply.read()) if reply.status == 200 else None
        except (OSError, HTTPException, ValueError):
            return None
        finally:
            connection.close()


@contextmanager
def announced(state: Path, instance: Instance) -> Iterator[None]:
    """A folder that can't be written doesn't stop the proxy: it only hides it from `status` and `handoff`."""
    running(state)  # clears away the files of killed proxies
    path = state / "running" / f"{instance.pid}-{os.urandom(6).hex()}.json"
    with ExitStack() as stack:
        stack.callback(_remove, path)
        with suppress(OSError):
            state.mkdir(0o700, parents=True, exist_ok=True)
            path.parent.mkdir(0o700, exist_ok=True)
            file = stack.enter_context(open(path, "wb", buffering=0, opener=partial(os.open, mode=0o600)))
            if sys.platform != "win32":
                fcntl.flock(file, fcntl.LOCK_EX)
            file.write(json.dumps(instance._asdict()).encode())  # only now: readers leave an empty file alone
        yield


def running(state: Path) -> list[Instance]:
    """Newest first. The files of those that were killed are cleared away."""
    found = []
    for path in (state / "running").glob("*.json"):
        with suppress(OSError, ValueError, TypeError):
            with path.open("rb") as file:
                instance = Instance(**json.load(file))
                locked = _is_locked(file)
            if locked or not (_remove(path) or sys.platform != "win32"):  # Windows removes no file that is held open
                found.append((path.stat().st_mtime, instance))
    return [instance for _, instance in sorted(found, reverse=True)]


def _is_locked(file: IO[bytes]) -> bool:
    try:
        if sys.platform != "win32":
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False


def _remove(path: Path) -> bool:
    with suppress(OSError):
        path.unlink()
        return True
    return False

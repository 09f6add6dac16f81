"""The proxies that are running on a state folder. Each leaves a file, readable by its owner only, while it runs."""

import json
import os
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from reefline.server import TOKEN_HEADER


class Instance(NamedTuple):
    pid: int
    url: str
    token: str
    """The operator's."""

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
    name = re.sub(r"\W+", "-", instance.url)  # so that it replaces the file of a proxy that was killed at this address
    path = state / "running" / f"{name}.json"
    with suppress(OSError):
        state.mkdir(0o700, parents=True, exist_ok=True)
        path.parent.mkdir(0o700, exist_ok=True)
        with open(path, "w", opener=partial(os.open, mode=0o600)) as file:
            json.dump(instance._asdict(), file)
    try:
        yield
    finally:
        with suppress(OSError):
            path.unlink()


def running(state: Path) -> list[Instance]:
    """Newest first. The files of those that were killed are cleared away."""
    found = []
    for path in (state / "running").glob("*.json"):
        with suppress(OSError, ValueError, TypeError):
            instance = Instance(**json.loads(path.read_bytes()))
            address = urlsplit(instance.url)
            try:
                socket.create_connection((address.hostname, address.port or 80), timeout=0.5).close()
                found.append((path.stat().st_mtime, instance))
            except ConnectionRefusedError:
                path.unlink()
    return [instance for _, instance in sorted(found, reverse=True)]

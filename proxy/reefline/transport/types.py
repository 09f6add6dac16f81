"""The edges of the pipeline. Serving, tapes and `simulate` differ only in what they plug in here."""

import random
import time
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, Protocol, TypeVar

from multidict import CIMultiDict

from reefline._util.terminal import printable
from reefline.formats.record import Record
from reefline.transport.routes import Route

T = TypeVar("T")

_IDS = random.Random()


class Request(NamedTuple):
    """A request as received or as forwarded."""

    method: str
    route: Route
    target: str
    """The path and query, without the access token and the route's name."""
    headers: CIMultiDict[str]
    """End-to-end headers only."""
    body: bytes
    caller: str = ""

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]


def record_of(request: Request, arrival: float | None = None) -> Record:
    """The record of a request that nothing has happened to yet."""
    return Record(
        id=_IDS.randbytes(6).hex(),
        time=arrival or time.time(),
        caller=request.caller,
        route=request.route.name,
        method=request.method,
        path=printable(request.path[:200]),
        status=499,
        reason="other-endpoint",
        bytes_in=len(request.body),
        bytes_out=len(request.body),
    )


class Head(NamedTuple):
    status: int
    headers: CIMultiDict[str]
    reason: str | None = None


class UpstreamError(Exception):
    """The upstream could not be reached, or broke off. The message holds no credentials."""


class Reply(Protocol):
    head: Head

    async def read(self) -> bytes:
        """The next bytes as they came, and none at the end. Raises `UpstreamError`."""

    def close(self) -> None: ...


Send = Callable[[Request], Awaitable[Reply]]


class Client(Protocol):
    """Where the reply goes. A client that has left raises `ConnectionError`, or has the pipeline cancelled."""

    async def begin(self, head: Head) -> None:
        """The head may wait for the `write` that always follows."""

    async def write(self, chunk: bytes) -> None: ...

    async def end(self) -> None: ...

    def abort(self) -> None:
        """Break off, so that a partial reply is not taken for a whole one."""


Answer = tuple[Head, bytes]


async def give(client: Client, answer: Answer) -> None:
    await client.begin(answer[0])
    await client.write(answer[1])
    await client.end()


class ReplayHook:
    """Lets a tape record inputs such as the clock and the salt, and supply them again in replay."""

    def record_or_replay(self, name: str, value: T, kind: Any = None) -> T:
        """Return the value to go on with. `kind` is its type, unless that is plain. A name may recur."""
        return value

    def done(self, record: Record) -> None:
        """The request's record is complete."""

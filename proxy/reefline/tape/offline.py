"""An in-memory reply and client, for replay and `simulate`."""

from collections.abc import Iterable

from reefline.transport.types import Answer, Head, UpstreamError


class Canned:
    """A reply that is all there already."""

    def __init__(self, head: Head, chunks: Iterable[bytes], broken: bool = False) -> None:
        self.head, self._chunks, self._broken = head, filter(None, chunks), broken

    async def read(self) -> bytes:
        if not (chunk := next(self._chunks, b"")) and self._broken:
            raise UpstreamError("the upstream broke off its reply when this was recorded")
        return chunk

    def close(self) -> None:
        pass


class Sink:
    """A client that keeps what it is given."""

    def __init__(self) -> None:
        self._head: Head | None = None
        self._chunks: list[bytes] = []

    @property
    def answer(self) -> Answer:
        assert self._head
        return self._head, b"".join(self._chunks)

    async def begin(self, head: Head) -> None:
        self._head = head

    async def write(self, chunk: bytes) -> None:
        self._chunks.append(chunk)

    async def end(self) -> None:
        pass

    def abort(self) -> None:
        pass

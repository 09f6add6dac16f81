"""Turns what was captured into lines, and writes them. All of it runs in the recorder's one thread."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from zlib import crc32

from reefline._util.redact import find_secrets
from reefline.pipeline.relay import REQUEST_HEADER
from reefline.store.base import Archived
from reefline.tape import lines
from reefline.tape.bodies import plain, split
from reefline.tape.file import TapeFile, encode
from reefline.tape.lines import Body, BodyTable, pack
from reefline.tape.privacy import Scrubber
from reefline.transport.types import Head, Request


@dataclass(slots=True)
class CapturedReply:
    """A reply as it goes by."""

    head: Head
    chunks: list[tuple[int, bytes]] = field(default_factory=list)
    ending: lines.Ending = "left"


def count_key(text: str) -> int:
    return crc32(text.encode(errors="surrogatepass"))


class Writer:
    def __init__(self, begin: Callable[[], TapeFile], scrubber: Scrubber, limit: int) -> None:
        self._begin, self._scrubber, self._limit = begin, scrubber, limit
        self._file: TapeFile | None = None
        self._waiting: list[lines.Entry] = []
        self._bodies = BodyTable(scrubber.body)
        self._counted: set[int] = set()

    @property
    def is_open(self) -> bool:
        return self._file is not None

    def write(self, *entries: lines.Entry) -> None:
        """Write these, after whatever they refer to."""
        self._file = self._file or self._begin()
        self._file.write(encode([*self._bodies.drain(), *self._waiting, *entries]))
        self._waiting = []

    def hold(self, entries: Iterable[lines.Entry]) -> None:
        """These go out with the next write."""
        self._waiting += entries

    def close(self) -> None:
        if self._file:
            self._file.close()

    def request(self, request: Request) -> tuple[lines.Headers, Body]:
        self._scrubber.learn(request)
        request = plain(request, self._limit)
        return self._scrubber.request_headers(request.headers), self._bodies.add(split(request.body))

    def reply(self, heard: CapturedReply) -> lines.Reply:
        """It stays as it came, compressed or not, unless something has to be taken out of it."""
        head, body = heard.head, pack(b"".join(chunk for _, chunk in heard.chunks))
        reason = head.reason and head.reason.encode(errors="replace").decode()
        headers = [each for each in self._scrubber.reply_headers(head.headers) if each[0] != REQUEST_HEADER]
        chunks = [(ms, len(chunk)) for ms, chunk in heard.chunks]
        return self._scrubber.reply(lines.Reply(head.status, reason, headers, body, chunks, heard.ending))

    def counts(self, counted: list[tuple[str, int]]) -> None:
        tokens = {count_key(self._scrubber.text(text)): count for text, count in counted}
        if fresh := [(key, count) for key, count in tokens.items() if key not in self._counted]:
            self._counted.update(tokens)
            self._waiting.append(lines.Counts(fresh))

    def inherited(self, id: str, plan: bytes, originals: list[Archived]) -> None:
        def kept(text: str) -> lines.Data:
            return pack(self._scrubber.text(text, find_secrets).encode(errors="surrogatepass"))

        held = [(each.id, each.kind, kept(each.title), kept(each.text)) for each in originals]
        self._waiting.append(lines.Inherited(id, plan=pack(self._scrubber.body(plan)), originals=held))

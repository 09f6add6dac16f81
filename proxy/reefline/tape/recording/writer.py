"""Turns what was captured into lines, and writes them. All of it runs in the recorder's one thread."""

from collections.abc import Callable
from dataclasses import dataclass, field
from zlib import crc32

from reefline.store.base import Archived
from reefline.tape import lines
from reefline.tape.bodies import plain, readable, split
from reefline.tape.file import TapeFile, encode
from reefline.tape.lines import NO_LINK, Body, pack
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
        self._pieces: dict[bytes, int] = {}
        self._links: dict[tuple[int, int], int] = {}
        self._counted: set[int] = set()

    def write(self, *entries: lines.Entry) -> None:
        """Write these, after whatever they refer to."""
        self._file = self._file or self._begin()
        self._file.write(encode([*self._waiting, *entries]))
        self._waiting = []

    def close(self) -> None:
        if self._file:
            self._file.close()

    def request(self, request: Request) -> tuple[lines.Headers, Body]:
        self._scrubber.learn(request)
        request = plain(request, self._limit)
        before, messages, after = map(self._number, split(request.body))
        return self._scrubber.request_headers(request.headers), Body(before, self._link(messages), after)

    def reply(self, heard: CapturedReply) -> lines.Reply:
        """It stays as it came, compressed or not, unless something has to be taken out of it."""
        headers, chunks = heard.head.headers.copy(), [(ms, len(chunk)) for ms, chunk in heard.chunks]
        body = b"".join(chunk for _, chunk in heard.chunks)
        text = readable(body, headers.get("Content-Encoding", ""))
        if (scrubbed := self._scrubber.reply(text)) != text:
            headers.popall("Content-Encoding", None)
            if "Content-Length" in headers and heard.ending != "broken":
                headers["Content-Length"] = str(len(scrubbed))
            else:
                headers.popall("Content-Length", None)
            chunks = [(ms, size * len(scrubbed) // len(body)) for ms, size in chunks]
            chunks[-1] = chunks[-1][0], len(scrubbed) - sum(size for _, size in chunks[:-1])
            body = scrubbed
        reason = heard.head.reason and heard.head.reason.encode(errors="replace").decode()
        kept = self._scrubber.reply_headers(headers)
        return lines.Reply(heard.head.status, reason, kept, pack(body), chunks, heard.ending)

    def counts(self, counted: list[tuple[str, int]]) -> None:
        tokens = {count_key(self._scrubber.text(text)): count for text, count in counted}
        if fresh := [(key, count) for key, count in tokens.items() if key not in self._counted]:
            self._counted.update(tokens)
            self._waiting.append(lines.Counts(fresh))

    def inherited(self, id: str, plan: bytes, originals: list[Archived]) -> None:
        def kept(text: str) -> lines.Data:
            return pack(self._scrubber.text(text).encode(errors="surrogatepass"))

        held = [(each.id, each.kind, kept(each.title), kept(each.text)) for each in originals]
        self._waiting.append(lines.Inherited(id, plan=pack(self._scrubber.body(plan)), originals=held))

    def _number(self, pieces: list[bytes]) -> list[int]:
        known = self._pieces
        if fresh := list(dict.fromkeys(piece for piece in pieces if piece not in known)):
            known.update({piece: number for number, piece in enumerate(fresh, len(known))})
            self._waiting.append(lines.Pieces([pack(self._scrubber.body(piece)) for piece in fresh]))
        return [known[piece] for piece in pieces]

    def _link(self, pieces: list[int]) -> int:
        link, known = NO_LINK, len(self._links)
        for position, piece in enumerate(pieces):
            after, link = link, self._links.setdefault((link, piece), len(self._links))
            if link == known:  # the first new link; those that follow it are new too
                self._waiting.append(lines.Links(after, pieces[position:]))
        return link

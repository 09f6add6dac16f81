"""A tape in memory."""

from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from multidict import CIMultiDict

from reefline.tape import file, lines
from reefline.tape.bodies import Parts
from reefline.tape.file import TapeError
from reefline.tape.lines import NO_LINK, Body, unpack
from reefline.transport.routes import Route
from reefline.transport.types import Request

_DECODER: msgspec.json.Decoder[lines.Entry] = msgspec.json.Decoder(lines.Entry)


@dataclass(slots=True, eq=False)
class Run:
    """What one run of the proxy recorded. A tape has several if misses were added to it."""

    recording: lines.Recording
    pieces: list[bytes] = field(default_factory=list)
    links: list[tuple[int, bytes]] = field(default_factory=list)
    sizes: dict[int, int] = field(default_factory=lambda: {NO_LINK: 0})
    """The bytes up to and including each link."""
    counts: dict[int, int] = field(default_factory=dict)
    inherited: list[lines.Inherited] = field(default_factory=list)
    exchanges: dict[int, lines.Exchange] = field(default_factory=dict)
    figures: dict[int, lines.Figures] = field(default_factory=dict)

    def envelope(self, body: Body) -> Parts:
        """The body without its messages."""
        return Parts([self.pieces[n] for n in body.before], [], [self.pieces[n] for n in body.after])

    def parts(self, body: Body) -> Parts:
        parts, link = self.envelope(body), body.messages
        while link != NO_LINK:
            link, piece = self.links[link]
            parts.messages.append(piece)
        parts.messages.reverse()
        return parts

    def size(self, body: Body) -> int:
        return len(self.envelope(body).join()) + self.sizes[body.messages]

    def take(self, entry: lines.Entry) -> None:
        """Raises `LookupError` if the line refers to something that has not come before it."""
        match entry:
            case lines.Pieces():
                self.pieces += map(unpack, entry.texts)
            case lines.Links():
                link = entry.after
                for piece in entry.pieces:
                    self.sizes[len(self.links)] = self.sizes[link] + len(self.pieces[piece])
                    self.links.append((link, self.pieces[piece]))
                    link = len(self.links) - 1
            case lines.Counts():
                self.counts.update(entry.tokens)
            case lines.Inherited():
                self.inherited.append(entry)
            case lines.Figures():
                self.figures[entry.number] = entry
            case lines.Exchange():
                for body in (entry.body, *(attempt.body for attempt in entry.attempts)):
                    self.size(body)
                self.exchanges[entry.number] = entry


@dataclass(slots=True, eq=False)
class Recorded:
    number: int
    """From 1, over the whole tape, in order of arrival."""
    run: Run
    exchange: lines.Exchange
    figures: lines.Figures | None

    @property
    def edited(self) -> bool:
        return any(attempt.body != self.exchange.body for attempt in self.exchange.attempts)

    def parts(self) -> Parts:
        return self.run.parts(self.exchange.body)

    def forwarded(self) -> list[Parts]:
        return [self.run.parts(attempt.body) for attempt in self.exchange.attempts]

    def request(self) -> Request:
        exchange = self.exchange
        route, headers = Route(exchange.route, ""), CIMultiDict(exchange.headers)
        return Request(exchange.method, route, exchange.target, headers, self.parts().join(), exchange.caller)

    def __str__(self) -> str:
        return f"exchange {self.number} ({self.exchange.method} {self.exchange.target})"


@dataclass(slots=True)
class Tape:
    path: Path
    runs: list[Run]
    exchanges: list[Recorded]
    cut: bool
    """Whether the file breaks off, as when its recording was killed in the middle of a write."""


def load(path: Path) -> Tape:
    """Raises `TapeError`, which says whether the file is missing, empty, foreign, damaged or newer."""
    text, cut = file.read(path)
    runs: list[Run] = []
    for number, line in enumerate(text.splitlines()[1:], 2):
        try:
            entry = _DECODER.decode(line) if line.strip() else None
            if isinstance(entry, lines.Recording):
                runs.append(Run(entry))
            elif entry:
                runs[-1].take(entry)
        except (ValueError, LookupError, RecursionError) as error:
            cause = "it refers to something that the tape lacks" if isinstance(error, LookupError) else error
            raise TapeError(f"{path} is damaged at line {number}: {cause}") from error
    ordered = [(run, run.exchanges[n], run.figures.get(n)) for run in runs for n in sorted(run.exchanges)]
    return Tape(path, runs, [Recorded(number, *each) for number, each in enumerate(ordered, 1)], cut)

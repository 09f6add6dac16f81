"""A tape in memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace
from multidict import CIMultiDict

from reefline.tape import file, lines
from reefline.tape.bodies import Parts
from reefline.tape.file import TapeError
from reefline.tape.lines import NO_LINK, Body, unpack
from reefline.tape.text.parse import Parser
from reefline.tape.text.render import Section, render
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
    depths: dict[int, int] = field(default_factory=lambda: {NO_LINK: 0})
    entries: list[lines.Entry] = field(default_factory=list)
    counts: dict[int, int] = field(default_factory=dict)
    inherited: list[lines.Inherited] = field(default_factory=list)
    exchanges: dict[int, lines.Exchange] = field(default_factory=dict)
    figures: dict[int, lines.Figures] = field(default_factory=dict)
    _last: tuple[int, list[bytes]] = field(default_factory=lambda: (NO_LINK, []))

    def envelope(self, body: Body) -> Parts:
        """The body without its messages."""
        return Parts([self.pieces[n] for n in body.before], [], [self.pieces[n] for n in body.after])

    def parts(self, body: Body) -> Parts:
        """Only the links that follow the body last asked for are walked."""
        (known, earlier), link, newest = self._last, body.messages, []
        while link not in (NO_LINK, known):
            link, piece = self.links[link]
            newest.append(piece)
        messages = (earlier if link == known else []) + newest[::-1]
        self._last = body.messages, messages
        return self.envelope(body)._replace(messages=messages)

    def size(self, body: Body) -> int:
        return sum(len(self.pieces[n]) for n in (*body.before, *body.after)) + self.sizes[body.messages]

    def depth(self, body: Body) -> int:
        """The number of its messages."""
        return self.depths[body.messages]

    def take(self, entry: lines.Entry) -> None:
        """Raises `LookupError` if the line refers to something that has not come before it."""
        self.entries.append(entry)
        match entry:
            case lines.Pieces():
                self.pieces += map(unpack, entry.texts)
            case lines.Links():
                link = entry.after
                for piece in entry.pieces:
                    self.sizes[len(self.links)] = self.sizes[link] + len(self.pieces[piece])
                    self.depths[len(self.links)] = self.depths[link] + 1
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
    is_text: bool = False

    def json_lines(self) -> bytes:
        """All of it, in the layout that can be added to."""
        return file.HEADER + file.encode([entry for run in self.runs for entry in (run.recording, *run.entries)])

    def as_text(self, exchanges: Sequence[Recorded], timed: bool, **labels: Any) -> bytes:
        """These exchanges in the text layout, without its first line. `labels` are set on each recording.

        Runs with equal settings become one, in the order given, unless they made plans, which hold within a run.
        """
        groups: dict[object, list[Recorded]] = {}
        planned = {each.run for each in exchanges if each.edited}
        for each in exchanges:
            alike = msgspec.json.encode(replace(each.run.recording, reefline="", time=0, **labels))
            groups.setdefault(each.run if each.run in planned else alike, []).append(each)
        sections = []
        for group in groups.values() or [[]] * bool(self.runs):
            runs = list(dict.fromkeys(each.run for each in group)) or self.runs[-1:]
            counts = {key: count for run in runs for key, count in run.counts.items()}
            held = [(each.exchange, each.figures, each.run.parts) for each in group]
            sections.append(Section(replace(runs[-1].recording, **labels), counts, runs[-1].inherited, held))
        return b"".join(render(section, timed) for section in sections)


def load(path: Path, wanted: Callable[[lines.Recording], bool] = lambda _: True) -> Tape:
    """Raises `TapeError`, which says whether the file is missing, empty, foreign, damaged or newer."""
    return loads(path, *file.read(path), wanted)


def loads(
    path: Path, text: bytes, cut: bool = False, wanted: Callable[[lines.Recording], bool] = lambda _: True
) -> Tape:
    parser, runs = Parser(wanted) if file.is_text(text) else None, list[Run]()
    for number, line in enumerate(text.splitlines()[1:], 2):
        try:
            for entry in parser.take(line) if parser else [_DECODER.decode(line)] if line.strip() else ():
                if isinstance(entry, lines.Recording):
                    runs.append(Run(entry))
                else:
                    runs[-1].take(entry)
        except (ValueError, LookupError, RecursionError) as error:
            cause = "it refers to something that the tape lacks" if isinstance(error, LookupError) else error
            raise TapeError(f"{path} is damaged at line {number}: {cause}") from error
    runs = [run for run in runs if wanted(run.recording)]
    ordered = [(run, run.exchanges[n], run.figures.get(n)) for run in runs for n in sorted(run.exchanges)]
    exchanges = [Recorded(number, *each) for number, each in enumerate(ordered, 1)]
    return Tape(path, runs, exchanges, cut or bool(parser and parser.unfinished), bool(parser))

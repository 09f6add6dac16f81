"""The JSON lines of a tape, as docs/tapes.md describes them. Add fields with defaults, and rename none."""

from collections.abc import Callable, Iterator
from typing import Any, Literal

from msgspec import Struct

from reefline.formats.record import Usage
from reefline.settings.model import Policy, Preference
from reefline.tape.bodies import Parts, readable

TAPE_VERSION = 2
MAGIC = "reefline-tape"
NO_LINK = -1

Headers = list[tuple[str, str]]
Ending = Literal["complete", "broken", "left"]
"""Whether the reply came to its end, the upstream broke off, or its reader went away."""


class Binary(Struct):
    base64: bytes


Data = str | Binary


def pack(data: bytes) -> Data:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return Binary(data)


def unpack(data: Data) -> bytes:
    return data.encode() if isinstance(data, str) else data.base64


class RecordedSettings(Struct, frozen=True):
    """The settings that decide what is forwarded. No other setting reaches a tape."""

    window: int | None = None
    trigger: float | None = 0.8
    target: float | None = None
    arrival_floor: int | None = None
    pins: tuple[str, ...] = ()
    shadow: bool = False
    models: dict[str, Policy] = {}
    prefer: Preference = "auto"
    compacts_at: float | None = None
    output_patterns: tuple[str, ...] = ()
    recall_command: str | None = None


class Body(Struct, omit_defaults=True):
    """The pieces `before`, then those that lead up to the link `messages`, then the pieces `after`."""

    before: list[int] = []
    messages: int = NO_LINK
    after: list[int] = []


class Reply(Struct, omit_defaults=True):
    status: int
    reason: str | None
    headers: Headers
    body: Data
    chunks: list[tuple[int, int]]
    """Milliseconds since the request arrived, and bytes."""
    ending: Ending = "complete"

    def header(self, lower_name: str) -> str:
        return next((value for name, value in self.headers if name.lower() == lower_name), "")

    def readable(self) -> bytes:
        return readable(unpack(self.body), self.header("content-encoding"))


class Attempt(Struct, omit_defaults=True):
    """One sending to the upstream. With neither a reply nor an error, the client got what came back."""

    headers: Headers
    body: Body
    reply: Reply | None = None
    error: str = ""


class Line(Struct, tag_field="type", omit_defaults=True):
    pass


class Header(Line, tag=MAGIC):
    version: int
    layout: Literal["json", "text"] = "json"


class Recording(Line, tag="recording"):
    """Begins one run of the proxy. Pieces, links and exchanges are numbered from 0 within it."""

    reefline: str
    time: float
    settings: RecordedSettings
    explicit: list[str] = []
    match_ignore: tuple[str, ...] = ()
    match_ignore_fields: tuple[str, ...] = ()
    test: str = ""
    """On a tape that several tests share, the one that this belongs to."""
    temp_folders: tuple[str, ...] = ()
    """Temporary folders of the run that cannot be told by their names."""


class Pieces(Line, tag="pieces"):
    texts: list[Data]


class Links(Line, tag="links"):
    """Each of these pieces makes a link that follows the one before it; the first follows `after`."""

    after: int
    pieces: list[int]


class Counts(Line, tag="counts"):
    tokens: list[tuple[int, int]]
    """A text's CRC-32, and its count by the vocabulary."""


class Inherited(Line, tag="inherited"):
    """A plan that the recording found in the store, or a further claim on it."""

    id: str
    claims: list[tuple[str, int, str, int]] = []
    """Family, depth, key in hex, revision."""
    plan: Data = ""
    originals: list[tuple[str, str, Data, Data]] = []
    """Id, kind, title, text."""


class Exchange(Line, tag="exchange", kw_only=True):
    number: int
    """In order of arrival."""
    time: float
    ms: int
    method: str
    route: str
    route_window: int | None = None
    target: str
    caller: str = ""
    headers: Headers
    body: Body
    attempts: list[Attempt] = []
    reply: Reply | None = None
    """What the client got. None if it left first."""
    unit: str = "bytes"
    seen: dict[str, list[Any]] = {}
    """What the pipeline's decisions depended on, by the names that it gave to its `ReplayHook`."""


class Figures(Line, tag="figures"):
    """What the journal said of an exchange, known a moment after it ended."""

    number: int
    model: str
    outcome: str
    reason: str = ""
    tokens_in: int = 0
    tokens_out: int = 0
    usage: Usage | None = None
    seen: dict[str, list[Any]] = {}
    plan: int = 0
    """Numbers the run's plans from 1."""
    journal: dict[str, Any] = {}
    """The rest of the record, if nothing was decided at this request."""


Entry = Recording | Pieces | Links | Counts | Inherited | Exchange | Figures


class BodyTable:
    """Turns bodies into pieces and links, so that what is resent is stored once, in the form that `stored` gives."""

    def __init__(self, stored: Callable[[bytes], bytes] = bytes) -> None:
        self._stored = stored
        self._pieces: dict[bytes, int] = {}
        self._links: dict[tuple[int, int], int] = {}
        self._new: list[Entry] = []
        self._last: tuple[list[bytes], list[int]] = [], [NO_LINK]

    def add(self, parts: Parts) -> Body:
        """Only the messages that follow those of the last body are looked up."""
        before, (last, links) = self._number(parts.before), self._last
        shared = next((n for n in (len(last), len(last) - 1) if parts.messages[:n] == last[:n]), 0)
        links = links[: shared + 1]
        links += self._link(links[-1], self._number(parts.messages[shared:]))
        self._last = parts.messages, links
        return Body(before, links[-1], self._number(parts.after))

    def drain(self) -> list[Entry]:
        """The lines that the bodies since the last call refer to."""
        new, self._new = self._new, []
        return new

    def _number(self, pieces: list[bytes]) -> list[int]:
        known = self._pieces
        if fresh := list(dict.fromkeys(piece for piece in pieces if piece not in known)):
            known.update({piece: number for number, piece in enumerate(fresh, len(known))})
            self._new.append(Pieces([pack(self._stored(piece)) for piece in fresh]))
        return [known[piece] for piece in pieces]

    def _link(self, link: int, pieces: list[int]) -> Iterator[int]:
        known = len(self._links)
        for position, piece in enumerate(pieces):
            after, link = link, self._links.setdefault((link, piece), len(self._links))
            if link == known:  # the first new link; those that follow it are new too
                self._new.append(Links(after, pieces[position:]))
            yield link

"""Readers of what clients and providers send. Each target takes any bytes, and raises if a reader is at fault."""

import asyncio
import gzip
import json
import tempfile
from functools import cache
from typing import Any

import aiohttp
from multidict import CIMultiDict

from fuzz.damage import Choices, damaged, encoded, scratched
from reefline.formats.record import Record
from reefline.judge import Judge
from reefline.pipeline.core import Pipeline
from reefline.settings.model import Settings
from reefline.sizing.windows import Windows
from reefline.store import Query, opened
from reefline.tape.offline import Canned, Sink
from reefline.testing import standin
from reefline.testing.standin import Agent, Call, Turn, replies
from reefline.testing.standin.forms import FORMS
from reefline.transport.routes import Route
from reefline.transport.types import Head, ReplayHook, Reply, Request
from reefline.wire.body_reader import BodyReader
from reefline.wire.dialects import DIALECTS
from reefline.wire.json_spans import OverLimit, Unreadable
from reefline.wire.messages import MessageCache
from reefline.wire.overflow import read_overflow
from reefline.wire.reply_reader import ReplyReader
from reefline.wire.tokens import TokenizerLoader
from reefline_rules.render.markers import MARKER_ID

NAMES = tuple(standin.DIALECTS)
_CODE = "".join(f"def step_{n}(value):\n    return value + {n}\n" for n in range(25))
_CALLS = (
    Call("Read", {"file_path": "a.py", "offset": 1, "limit": 50}, _CODE),
    Call("Bash", {"command": "pytest -q"}, "FAILED test_a.py::test_b - ValueError\n" * 25, error=True),
    Call("Read", {"file_path": "a.py"}, _CODE),
    Call("Bash", {"command": "pytest -q"}, "3 passed"),
    Call("Grep", {"pattern": "step"}, "a.py:1:def step_0(value):\n" * 30),
)
TURNS = [
    *(Turn("Next, a.py.", (call,), user="Fix a.py." if n % 3 == 0 else "") for n, call in enumerate(_CALLS)),
    *(Turn("Done.", user="Go on.") for _ in range(5)),
]
_IMAGES: dict[str, Any] = {
    "anthropic": {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "aGk="}},
    "chat": {"type": "image_url", "image_url": {"url": "data:image/png;base64,aGk="}},
    "responses": {"type": "input_image", "image_url": "data:image/png;base64,aGk="},
    "gemini": {"inlineData": {"mimeType": "image/png", "data": "aGk="}},
}
_WORDINGS = (
    "prompt is too long: 210000 tokens > 200000 maximum",
    "This model's maximum context length is 8,192 tokens. You requested 9000 tokens (8000 in the messages, 1000 in "
    "the completion).",
    "input length and `max_tokens` exceed context limit: 190000 + 21333 > 200k",
    "Request payload size exceeds the limit: 20971520 bytes (max 4.5 MB).",
    "Rate limit reached: 30000 tokens per min",
)
_FIGURES = (
    "0",
    "-1",
    "1e999",
    "9" * 400,
    "9" * 30,
    "1,2,3",
    "٣٣٣٣",
    "²",
    "0.0.1",
    "128K",
    " " * 3000,
    "1" + ",000" * 90,
)


@cache
def _body(name: str) -> Any:
    agent = Agent(name, TURNS)
    agent.envelope.pop("tools")
    body, dialect = json.loads(agent.body(len(TURNS) - 1)), DIALECTS[name]
    message = [each for each in body[dialect.history_field] if each.get("role") == "user"][1]
    message[dialect.content_field] = [*dialect.parts(message), _IMAGES[name]]
    return body


def history(data: bytes) -> None:
    """Reading a body after a similar one gives just what reading it afresh does."""
    choices = Choices(data)
    name = choices.of(NAMES)
    document = _body(name) | choices.of(({}, {"tools": [{"name": "run"}], "stream": True}))
    samples = [encoded(document), *(scratched(encoded(damaged(document, choices)), choices) for _ in range(2))]

    async def read(bodies: BodyReader, body: bytes) -> object:
        try:
            found = await bodies.read(DIALECTS[name], "", body)
        except (Unreadable, OverLimit):
            return None
        return found.fields, found.links, {field: entry.digest for field, entry in found.preamble.items()}

    async def compare() -> None:
        bodies = BodyReader(MessageCache())
        for body in samples:
            assert await read(bodies, body) == await read(BodyReader(MessageCache()), body)

    asyncio.run(compare())


class _Records(ReplayHook):
    def __init__(self) -> None:
        self.records: list[Record] = []

    def done(self, record: Record) -> None:
        self.records.append(record)


def pipeline(data: bytes) -> None:
    """Whatever the body, nothing fails, a retry gets the same bytes, and every marker leads to an original."""
    choices = Choices(data)
    name, window = choices.of(NAMES), choices.of((1500, 1000, 2200, 600))
    body = scratched(encoded(damaged(_body(name), choices)), choices)
    sent, hook = list[bytes](), _Records()

    async def send(request: Request) -> Reply:
        sent.append(request.body)
        return Canned(Head(200, CIMultiDict()), [b"{}"])

    async def run(settings: Settings) -> None:
        request = Request("POST", Route("upstream", ""), Agent(name, []).path, CIMultiDict(), body)
        async with opened(settings) as store, aiohttp.ClientSession() as session:
            windows = Windows(settings, store, session)
            proxy = Pipeline(settings, store, windows, Judge(settings, store, True), TokenizerLoader())
            for _ in range(2):
                await proxy.handle(request, send, Sink(), hook)
            await proxy.close()
            await windows.close()
            assert len(await store.journal.newest(Query(), 9)) == 2
            for id in {found[0] for each in sent for found in MARKER_ID.finditer(each.decode(errors="replace"))}:
                assert id.encode() in body or await store.archive.original(id)

    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(run(Settings(window=window, judge="off", state_dir=folder, replay="no discovery")))
    assert not (failures := [record.reason for record in hook.records if record.outcome == "failed"]), failures[0]
    assert len(set(sent)) <= 1
    if sent and sent[0] != body:
        json.loads(sent[0].decode(errors="replace"), parse_int=str)


def events(data: bytes) -> None:
    """What is read from a reply doesn't depend on how it is cut into chunks, or on its compression."""
    choices = Choices(data)
    name, streamed, status = choices.of(NAMES), choices.of((True, True, False)), choices.of((200, 200, 200, 400))
    said = FORMS[name].said(TURNS[0], "1", None)
    whole, stream = replies.VOICES[name].reply(replies.Answer("1", "m", said, True, 900, 500, 100, 20, {}))
    stream = choices.of((stream, replies.failed_stream(name, stream, _WORDINGS[0])))
    ending = choices.of((b"\n\n", b"\r\n\r\n"))
    lines = [b"data: " + encoded(event) + ending for event in damaged(stream, choices)]
    body = scratched(b"".join(lines) if streamed else encoded(damaged(whole, choices)), choices)

    def watch(encoding: str, wire: bytes, size: int) -> object:
        kind = "text/event-stream" if streamed else "application/json"
        watcher = ReplyReader(
            DIALECTS[name], Head(status, CIMultiDict({"Content-Type": kind, "Content-Encoding": encoding}))
        )
        for start in range(0, len(wire), size):
            watcher.feed(wire[start : start + size])
        watcher.end()
        return watcher.figures(), watcher.overflow()

    size = 1 + choices.below(200)
    assert watch("", body, 1 << 30) == watch("", body, size) == watch("gzip", gzip.compress(body), size)
    watch(choices.of(("gzip", "zstd", "br")), scratched(gzip.compress(body, mtime=0), choices), size)


def overflow(data: bytes) -> None:
    """Figures read from a refusal are positive, and small enough to store."""
    choices = Choices(data)
    words = choices.of(_WORDINGS).split()
    for _ in range(choices.below(6)):
        words[choices.below(len(words))] = choices.of((*_FIGURES, *choices.of(_WORDINGS).split()))
    error = replies.error(choices.of(NAMES), 400, " ".join(words))
    body = choices.of((b"", b"data: ")) + encoded(damaged(error, choices))
    if found := read_overflow(choices.of((400, 200, 413, 429, 500)), scratched(body, choices)):
        figures = (found.window, found.input_tokens, found.output_tokens, found.max_bytes)
        assert all(figure is None or 0 < figure < 1 << 62 for figure in figures), "a figure is out of range"

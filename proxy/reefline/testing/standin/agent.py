"""Plays a conversation against a base URL as real agents do: the whole history, unshortened, on every turn."""

import copy
import json
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any, NamedTuple

import aiohttp

from reefline.testing.standin.forms import FORMS, MARK
from reefline.testing.standin.reading import Json
from reefline.testing.standin.script import SYSTEM, Turn
from reefline.testing.standin.streams import events_in


class Exchange(NamedTuple):
    turn: int
    sent: int  # bytes
    status: int
    headers: Mapping[str, str]
    body: bytes

    @property
    def events(self) -> list[Json]:
        """The events of a stream, or a plain reply as the only one."""
        return events_in(self.headers.get("content-type", ""), self.body)

    @property
    def error(self) -> str:
        """The message of an error, whether it came with a status or inside a stream. Empty on success."""
        if self.status != 200 and "json" not in self.headers.get("content-type", ""):
            return self.body.decode(errors="replace") or f"status {self.status}"
        errors = (event.get("response", event).get("error") for event in self.events)
        error = next(filter(None, errors), self.events[0] if self.status != 200 else "")
        return error if isinstance(error, str) else str(error.get("message", error))


class Agent:
    """The model's words come from `turns`. Only its signed thinking is taken from the replies, and sent back."""

    def __init__(
        self,
        dialect: str,
        turns: Sequence[Turn],
        url: str = "",
        *,
        model: str = "",
        system: str = SYSTEM,
        output: int = 1024,
        stream: bool = True,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self.dialect, self.turns, self.url = dialect, list(turns), url
        self.turn = 0  # the next to be played
        self._form = FORMS[dialect]
        model = model or self._form.model
        self.path = self._form.path(model, stream)
        self.headers = {"content-type": "application/json", **self._form.headers, **(headers or {})}
        self.envelope = self._form.envelope(model, system, output, stream)
        self._thinking: dict[int, Json] = {}
        self._past: list[bytes] = []  # each turn's messages, encoded once

    def body(self, turn: int) -> bytes:
        """The request for a turn. Earlier turns that were never played have no thinking."""
        for index in range(len(self._past), turn - 1):
            self._past.append(_encoded(self._messages(index)) + b",")
        newest = [*(self._messages(turn - 1) if turn else ()), *self._user(turn)]
        if self.dialect in _ANTHROPICS:  # the cache mark moves to the newest block
            newest[-1]["content"][-1] |= MARK
        envelope = dict(self.envelope)
        system = envelope.pop(self._form.history, None)
        start = _encoded([{**envelope, self._form.history: system or []}])[:-2] + (b"," if system else b"")
        return b"".join([start, *self._past[: max(turn - 1, 0)], _encoded(newest), b"]}"])

    async def play(self, until: int | None = None, every: int = 1) -> list[Exchange]:
        """Play the turns before `until`, and stop at an error. `every=10` sends only each tenth, and the last."""
        until = len(self.turns) if until is None else until
        exchanges = []
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=None)) as session:
            while self.turn < until:
                if self.turn % every == 0 or self.turn == until - 1:
                    exchanges.append(exchange := await self._send(session))
                    if exchange.error:
                        break
                    if thinking := _thinking_in(exchange.events):
                        self._thinking[self.turn] = thinking
                        del self._past[self.turn :]
                self.turn += 1
        return exchanges

    async def step(self) -> Exchange:
        """Play one turn. After an error, the next step tries it again."""
        return (await self.play(self.turn + 1))[0]

    def fork(self, at: int, turns: Sequence[Turn] | None = None) -> "Agent":
        """An agent that shares the turns before `at`, and goes on with `turns`. Without them, it is a rewind."""
        other = copy.copy(self)
        other.turn, other._past = at, self._past[: max(at - 1, 0)]
        other.turns = [*self.turns[:at], *(self.turns[at:] if turns is None else turns)]
        other._thinking = {index: block for index, block in self._thinking.items() if index < at}
        return other

    async def _send(self, session: aiohttp.ClientSession) -> Exchange:
        body = self.body(self.turn)
        headers = {**self.headers, "content-length": str(len(body))}

        async def whole() -> AsyncIterator[bytes]:  # aiohttp warns of large bytes, and copies a BytesIO
            yield body

        async with session.post(self.url + self.path, data=whole(), headers=headers) as response:
            return Exchange(self.turn, len(body), response.status, response.headers, await response.read())

    def _user(self, index: int) -> list[Json]:
        """What the user says before a turn. After calls, some dialects want it in the message of their results."""
        text = self.turns[index].user if index < len(self.turns) else ""
        return [self._form.user(text)] if text and not self._joined(index) else []

    def _joined(self, index: int) -> bool:
        return 0 < index < len(self.turns) and bool(self.turns[index - 1].calls) and self.dialect in _PARTS

    def _messages(self, index: int) -> list[Json]:
        turn, tag = self.turns[index], f"{index:05}"
        results = self._form.results(turn, tag) if turn.calls else []
        if self._joined(index + 1) and (text := self.turns[index + 1].user):
            results[-1][_PARTS[self.dialect]] += self._form.user(text)[_PARTS[self.dialect]]
        return [*self._user(index), *self._form.said(turn, tag, self._thinking.get(index)), *results]


_ANTHROPICS = ("anthropic", "bedrock", "vertex")
_PARTS = {**dict.fromkeys((*_ANTHROPICS, "converse"), "content"), "gemini": "parts"}


def _encoded(values: list[Any]) -> bytes:
    return json.dumps(values, separators=(",", ":"))[1:-1].encode()


def _thinking_in(events: list[Json]) -> Json | None:
    streamed: Json = {}
    for event in events:
        match event:
            case {"content": [{"type": "thinking"} as block, *_]} | {"output": [{"type": "reasoning"} as block, *_]}:
                return dict(block)
            case {"type": "response.output_item.done", "item": {"type": "reasoning"} as block}:
                return dict(block)
            case {"delta": {"type": "thinking_delta" | "signature_delta" as kind} as delta}:
                name = kind.removesuffix("_delta")
                streamed[name] = streamed.get(name, "") + delta[name]
            case {"output": {"message": {"content": [{"reasoningContent": _} as block, *_]}}}:
                return dict(block)
            case {"contentBlockDelta": {"delta": {"reasoningContent": delta}}}:
                streamed |= delta
    if "text" in streamed:
        return {"reasoningContent": {"reasoningText": streamed}}
    return {"type": "thinking", **streamed} if streamed else None

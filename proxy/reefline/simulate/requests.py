"""Requests as they went over the wire: saved bodies, and tapes."""

import re
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from msgspec import Raw

from reefline.simulate.steps import Node, Source, Step
from reefline.tape.bodies import NOT_JSON
from reefline.tape.reading import Tape
from reefline.wire.dialects import DIALECTS, Dialect, endpoint_of
from reefline.wire.json_spans import Json, dumps, loads, members
from reefline.wire.messages import MessageCache, WireMessage
from reefline_rules.conversation import Role

# Several dialects keep their history in `messages`. The first sign that a body shows decides.
_SIGNS = (
    (re.compile(rb'"type":"tool_(?:use|result)"'), "anthropic"),
    (
        re.compile(rb'"(?:toolUse|toolResult|toolConfig|inferenceConfig)":{|"content":\[{"text":"(?:[^"\\]|\\.)*+"}'),
        "converse",
    ),
    (re.compile(rb'"num_(?:ctx|predict)":-?\d|"function":{[^{}]*"arguments":{'), "ollama"),
    (re.compile(rb'"(?:tool_calls|tool_call_id|max_completion_tokens)":|"type":"(?:function|image_url)"'), "chat"),
    (re.compile(rb'"type":"(?:thinking|image)"|"(?:system|input_schema)":'), "anthropic"),
    (re.compile(rb'"role":"(?:system|developer)"'), "chat"),
    (re.compile(rb'"model":"claude'), "anthropic"),
    (re.compile(rb""), "chat"),
)


class _Point(NamedTuple):
    """A place where the model was to speak, and what it said."""

    last: Node
    said: int
    """Numbers the history up to here, but for its leading system text, which clients rewrite."""
    answer: list[bytes]


class Requests:
    """Threads requests together, so that each one's answer is found in those that follow it."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._entries = MessageCache()
        self._entry = cache(self._read)
        self._nodes: dict[tuple[Node | None, bytes], Node] = {}
        self._said: dict[tuple[int, bytes], int] = {}
        self._asked: dict[int, Step] = {}

    def add_body(self, body: Json) -> None:
        """A body stands for its whole conversation: each earlier turn that is not there yet is a request too."""
        dialect = _dialect_of(body)
        envelope = {name: value for name, value in body.items() if name not in (dialect.history_field, "stream")}
        model = str(envelope.pop("model", envelope.pop("modelId", "")))
        for last, said, answer in self._points(dialect, list(map(dumps, body[dialect.history_field]))):
            step = self._asked.get(said)
            if not step or (not answer and step.last is not last):
                self.steps.append(step := Step(dialect, model, envelope, last))
            self._asked[said], step.answer = step, step.answer or answer

    def add_sent(self, dialect: Dialect, model: str, envelope: Json, messages: list[bytes]) -> Step:
        """Raises `LookupError` if no message is the client's."""
        points = self._points(dialect, messages)
        for _, said, answer in points:
            if earlier := self._asked.get(said):
                earlier.answer = earlier.answer or answer
        last, said, opening = points[-1]
        for raw in opening:  # the client has begun the model's answer for it
            last = Node(last, raw)
        self.steps.append(step := Step(dialect, model, envelope, last))
        self._asked[said] = step
        return step

    def _points(self, dialect: Dialect, messages: list[bytes]) -> list[_Point]:
        """Messages are told apart by what they say, since clients move cache marks about."""
        points: list[_Point] = []
        node, said = None, 0
        for raw in messages:
            entry = self._entry(dialect, raw)
            key, role = (node, dialect.name.encode() + entry.identity), entry.message.role
            node = self._nodes.get(key) or self._nodes.setdefault(key, Node(node, _bare(raw)))
            if said or role is not Role.SYSTEM:
                said = self._said.setdefault((said, key[1]), len(self._said) + 1)
            if role is not Role.MODEL:
                if points and not points[-1].answer:
                    points.pop()
                points.append(_Point(node, said, []))
            elif points:
                points[-1].answer.append(node.raw)
        return points

    def _read(self, dialect: Dialect, raw: bytes) -> WireMessage:
        return self._entries.message(dialect, _bare(raw))


def is_body(row: Json) -> bool:
    return any(isinstance(row.get(dialect.history_field), list) for dialect in DIALECTS.values())


def from_tape(tape: Tape) -> Source:
    """The requests that a model answered, or that were refused for their size, as they were received."""
    requests, shared = Requests(), cache(Raw)
    source, unread = Source(str(tape.path), "tape", requests.steps), 0
    for recorded in tape.exchanges:
        exchange, figures, parts = recorded.exchange, recorded.figures, recorded.parts()
        endpoint = endpoint_of(exchange.target.partition("?")[0])
        answered = (exchange.reply and exchange.reply.status < 400) or (figures and figures.outcome == "refused")
        if not (endpoint and not endpoint.counting and parts.messages and answered):
            continue
        try:
            data = b"".join(parts.before + parts.after)
            fields = {name: data[start:end] for name, (start, end) in members(data).items()}
            model = endpoint.model or str(loads(fields.get("model", b'""')))
            left_out = (endpoint.dialect.history_field, "model", "stream")
            envelope = {name: shared(raw) for name, raw in fields.items() if name not in left_out}
            step = requests.add_sent(endpoint.dialect, model, envelope, parts.messages)
        except (*NOT_JSON, LookupError):
            unread += 1
            continue
        step.time = exchange.time
        source.user_agent = next((value for name, value in exchange.headers if name.lower() == "user-agent"), "")
        source.behind_reefline = source.behind_reefline or recorded.edited
        if figures and figures.usage:
            step.input, step.output = 0 if recorded.edited else figures.usage.input, figures.usage.output
        match exchange.seen.get("window"):
            case [*_, {"size": int(size)}]:
                source.windows[model] = size
    source.notes += [f"{unread} requests could not be read"] * bool(unread) + ["it was cut short"] * tape.cut
    return source


def _bare(raw: bytes) -> bytes:
    return raw.lstrip(b", \t\r\n")


def _dialect_of(body: Mapping[str, object]) -> Dialect:
    if isinstance(body.get("messages"), list):
        data = dumps(body)
        return DIALECTS[next(name for sign, name in _SIGNS if sign.search(data))]
    return next(dialect for dialect in DIALECTS.values() if isinstance(body.get(dialect.history_field), list))

"""A request in a form that is equal for two spellings of the same request. This holds in every mode of replay.

Keys may come in any order, and so may the results of parallel calls. Ids are numbered as they first appear, so two
requests are equal only if each result answers the same call in both.
"""

import json
import re
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from hashlib import sha256
from itertools import groupby
from typing import Any, NamedTuple

from reefline.tape.bodies import DATA_FIELDS, HISTORY_FIELDS, NOT_JSON, Parts
from reefline.tape.privacy import Scrubber, is_credential
from reefline.wire.dialects.slots import CACHE_MARKS
from reefline.wire.json_spans import Json, members
from reefline_rules.render.markers import MARKER_ID

MARK_COUNT = "the number of cache marks"
RECALL_SIGN = " of a recall"

_BLOCK_LISTS = ("content", "parts", "tool_calls")
_CALL_WRAPPERS = ("functionCall", "function_call", "toolUse")
_RESULT_WRAPPERS = ("functionResponse", "function_response", "toolResult")
_ID_FIELDS = ("tool_call_id", "tool_use_id", "toolUseId", "call_id", "approval_request_id", "id")
# Where clients put the id that they generate for each session.
_SESSION_FIELDS = frozenset(("prompt_cache_key", "client_metadata", "session_id", "user_prompt_id"))
_GENERATED = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|\bses_\w{20}")
_BOUNDARY = re.compile(rb"--[\w'()+,./:=?-]{8,70}(?=\r\n)")
_UNSCRUBBED = Scrubber(())


@dataclass(slots=True, eq=False)
class Node:
    """A message, or a field's value. Equal values share one node."""

    value: Any


class Shape(NamedTuple):
    line: Node
    fields: dict[str, Node]
    messages: tuple[Node, ...]
    history_field: str

    def key(self) -> Hashable:
        return self.line, frozenset(self.fields.items()), self.messages


class _Id(NamedTuple):
    text: str
    refers: bool
    """Whether it names a call made earlier, instead of introducing a call or a message."""
    recalls: bool


@dataclass(slots=True, eq=False)
class _Message:
    raw: bytes
    ids: tuple[_Id, ...]
    answers: str | None
    marks: int


class Canonical:
    """Each distinct message is parsed once, however often it is resent."""

    def __init__(self) -> None:
        self._nodes: dict[bytes, Node] = {}
        self._fields: dict[tuple[str, bytes], tuple[Node, int]] = {}
        self._messages: dict[bytes, _Message] = {}
        self._numbered: dict[tuple[_Message, tuple[str, ...]], Node] = {}

    def shape(self, method: str, target: str, parts: Parts) -> Shape:
        line, envelope = self._node(request_line(method, target)), b"".join(parts.before + parts.after)
        try:
            spans = members(envelope)
        except NOT_JSON:
            boundary = _BOUNDARY.match(envelope)
            text = (envelope.replace(boundary[0], b"--") if boundary else envelope).decode(errors="surrogateescape")
            return Shape(line, {"body": self._node(text)}, (), "")
        history = next((name for name in HISTORY_FIELDS if name in spans), "") if parts.messages else ""
        read = {name: self._field(name, envelope[start:end]) for name, (start, end) in spans.items() if name != history}
        messages = [self._messages.get(raw) or self._message(raw) for raw in parts.messages]
        marks = sum(count for _, count in read.values()) + sum(message.marks for message in messages)
        fields = {name: node for name, (node, _) in read.items()} | {MARK_COUNT: self._node(marks)}
        return Shape(line, fields, tuple(self._history(messages)), history)

    def _history(self, messages: list[_Message]) -> Iterator[Node]:
        """An id that names no call in this request stays as it is: it is wrong, or the provider holds the call."""
        numbers: dict[str, str] = {}

        def call_order(message: _Message) -> tuple[int, str]:
            return _order(numbers.get(message.answers or "", message.answers))

        for are_results, run in groupby(messages, lambda message: message.answers is not None):
            for message in sorted(run, key=call_order) if are_results else run:
                for id in message.ids:
                    if not id.refers and id.text not in numbers:
                        numbers[id.text] = f"<id {len(numbers) + 1}{RECALL_SIGN * id.recalls}>"
                key = message, tuple([numbers.get(id.text, id.text) for id in message.ids])
                if not (node := self._numbered.get(key)):
                    node = self._numbered[key] = self._node(_with_ids(_parsed(message.raw)[0], key[1]))
                yield node

    def _message(self, raw: bytes) -> _Message:
        value, marks = _parsed(raw)
        ids = [_Id(holder[name], refers, _is_recall(holder)) for holder, name, refers in _id_places(value)]
        self._messages[raw] = message = _Message(raw, tuple(ids), _answered_by_message(value), marks)
        return message

    def _field(self, name: str, raw: bytes) -> tuple[Node, int]:
        if (name, raw) not in self._fields:
            value, marks = _parsed(raw)
            if name in _SESSION_FIELDS and _GENERATED.search(json.dumps(value)):
                value = "<session>"
            elif name == "metadata" and isinstance(value, dict) and "session" in str(user := value.get("user_id")):
                value["user_id"] = "<session>" if _GENERATED.search(str(user)) else user
            self._fields[name, raw] = self._node(value), marks
        return self._fields[name, raw]

    def _node(self, value: Any) -> Node:
        return self._nodes.setdefault(sha256(json.dumps(value, sort_keys=True).encode()).digest(), Node(value))


def request_line(method: str, target: str) -> str:
    """Without credentials, and without `/v1`, which may or may not be a part of the base URL."""
    path, _, query = _UNSCRUBBED.target(target).partition("?")
    kept = sorted(pair for pair in query.split("&") if pair and not is_credential(pair.partition("=")[0]))
    return f"{method} {re.sub('^/v1(?=/)', '', path)}?{'&'.join(kept)}".removesuffix("?")


def answered_call(value: Any) -> str | None:
    """If this message or block is a tool's result: the id of its call, or else the name of its tool."""
    if not isinstance(value, dict):
        return None
    holder = next((value[name] for name in _RESULT_WRAPPERS if isinstance(value.get(name), dict)), None)
    if value.get("role") in ("tool", "function") or str(value.get("type")).endswith(("_output", "tool_result")):
        holder = value
    if holder is None:
        return None
    return str(next((holder[name] for name in (*_ID_FIELDS, "tool_name", "name") if holder.get(name)), ""))


def _answered_by_message(message: Any) -> str | None:
    if (answered := answered_call(message)) is not None:
        return answered
    blocks = [answered_call(block) for blocks in _block_lists(message) for block in blocks]
    return blocks[0] if blocks and None not in blocks else None


def _block_lists(message: Any) -> list[list[Any]]:
    if not isinstance(message, dict) or answered_call(message) is not None:
        return []
    return [message[name] for name in _BLOCK_LISTS if isinstance(message.get(name), list)]


def _id_places(message: Any) -> Iterator[tuple[Json, str, bool]]:
    """Where a message holds the ids of itself and of calls, and whether each refers to an earlier call."""
    if not isinstance(message, dict) or message.get("type") == "item_reference" or message.keys() <= {"id", "type"}:
        return
    is_result = answered_call(message) is not None
    holders = [(message, is_result)]
    for block in (block for blocks in _block_lists(message) for block in blocks if isinstance(block, dict)):
        wrapped = [block[name] for name in (*_CALL_WRAPPERS, *_RESULT_WRAPPERS) if isinstance(block.get(name), dict)]
        is_call = "function" in block or "custom" in block or str(block.get("type")).endswith("tool_use")
        if (answers := answered_call(block) is not None) or is_call or wrapped:
            holders.append((wrapped[0] if wrapped else block, answers))
    for holder, answers in holders:
        for name in _ID_FIELDS:
            if isinstance(holder.get(name), str):
                is_own = holder is message and name == "id"
                yield holder, name, name == "approval_request_id" or (answers and not is_own)


def _is_recall(holder: Json) -> bool:
    """Whether this is a call for something that Reefline cut."""
    if "role" in holder or answered_call(holder) is not None:
        return False
    text = json.dumps(holder)
    return "recall" in text and bool(MARKER_ID.search(text))


def _with_ids(message: Any, ids: tuple[str, ...]) -> Any:
    for (holder, name, _), id in zip(list(_id_places(message)), ids, strict=True):
        holder[name] = id
    for blocks in _block_lists(message):
        runs = groupby(blocks, lambda block: answered_call(block) is not None)
        blocks[:] = [block for _, run in runs for block in sorted(run, key=lambda each: _order(answered_call(each)))]
    return message


def _order(answered: str | None) -> tuple[int, str]:
    return len(answered or ""), answered or ""


def _parsed(raw: bytes) -> tuple[Any, int]:
    """A value without its cache marks, and how many those were. Clients move them about."""
    marks: list[object] = []
    try:
        return _unmarked(json.loads(raw.lstrip(b", \t\r\n")), marks.append), len(marks)
    except (ValueError, RecursionError):
        return raw.decode(errors="surrogateescape"), 0


def _unmarked(value: Any, found: Callable[[object], None]) -> Any:
    if isinstance(value, list):
        blocks = [(block, _unmarked(block, found)) for block in value]
        return [kept for block, kept in blocks if kept != {} or block == {}]  # Converse's mark is a whole block
    if not isinstance(value, dict):
        return value
    kept = {}
    for name, child in value.items():
        if name in CACHE_MARKS or name == "cachePoint":
            found(child)
        else:
            kept[name] = child if name in DATA_FIELDS else _unmarked(child, found)
    match kept.get("content"):
        case [{"type": "text", "text": str(text), **rest}] if not rest:  # a string, until it needs a cache mark
            kept["content"] = text
    return kept

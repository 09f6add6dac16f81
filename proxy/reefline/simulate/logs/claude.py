"""Claude Code's logs: ~/.claude/projects/PROJECT/SESSION.jsonl.

Rows form a tree by `parentUuid`, so rewinds are branches, and side chains and compactions are new roots. One reply is
spread over several rows that share `message.id`, and the results of its parallel calls may hang off any of them.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from reefline.simulate.logs.base import Log
from reefline.simulate.steps import Node, Step, moment
from reefline.wire.dialects import DIALECTS
from reefline.wire.dialects.base import count_at
from reefline.wire.json_spans import Json, dumps

_INPUT_FIELDS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_LONG_CACHE = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}


class _Place(NamedTuple):
    """Where a row stands: after this reply, and after what the user's side has said since, results apart."""

    reply: "_Reply | None" = None
    said: tuple[Json, ...] = ()


@dataclass(slots=True, eq=False)
class _Reply:
    place: _Place
    model: str
    time: float | None
    envelope: Json
    blocks: list[Json] = field(default_factory=list)
    results: list[Json] = field(default_factory=list)
    input: int = 0
    output: int = 0
    carried_over: bool = False
    """A copy that a compaction kept, for which no request was made."""


class ClaudeLog(Log):
    agent = "Claude Code"
    user_agent = "claude-cli/"

    def __init__(self) -> None:
        super().__init__()
        self._replies: list[_Reply] = []
        self._by_id: dict[str, _Reply] = {}
        self._by_call: dict[str, _Reply] = {}
        self._places: dict[str, _Place] = {}
        self._added: dict[str, _Reply | tuple[Json, ...]] = {}
        self._preserved: dict[str, list[str]] = {}
        self._newest: dict[bool, _Place] = {}
        self._envelopes: dict[bool, Json] = {}
        self._side = False

    @staticmethod
    def recognises(row: Json) -> bool:
        return (
            "parentUuid" in row or "leafUuid" in row or (row.get("type") in ("user", "assistant") and "message" in row)
        )

    def take(self, row: Json) -> None:
        if row.get("type") == "api-request-shape":
            self._envelopes[self._side] = {name: row["shape"][name] for name in ("system", "tools")}
        uuid = row.get("uuid")
        if uuid in self._places or not (uuid or "message" in row) or row.get("type") == "api-request-blob":
            return
        self.compactions += row.get("subtype") == "compact_boundary"
        self._side = bool(row.get("isSidechain"))
        parent = row.get("parentUuid", "")
        place = _Place() if parent is None else self._places.get(parent) or self._newest.get(self._side, _Place())
        place = self._advance(place, row)
        for kept in dict.fromkeys(self._preserved.pop(uuid or "", ())):
            place = self._carry_over(place, kept)
        self._newest[self._side] = place
        if uuid:
            self._places[uuid] = place

    def steps(self) -> list[Step]:
        steps, ends = [], dict[_Reply | None, Node]()
        for reply in self._replies:
            before, said = reply.place
            content = [*(before.results if before else ()), *said]
            last = Node(ends.get(before), dumps({"role": "user", "content": content})) if content else ends.get(before)
            ends[reply] = end = Node(last, dumps({"role": "assistant", "content": reply.blocks}))
            if last and not reply.carried_over:
                figures = reply.time, [end.raw], reply.input, reply.output
                steps.append(Step(DIALECTS["anthropic"], reply.model, reply.envelope, last, *figures))
        return steps

    def _advance(self, place: _Place, row: Json) -> _Place:
        uuid, said = row.get("uuid", ""), list[Json]()
        match row:
            case {"type": "assistant", "message": message} if message.get("model") != "<synthetic>":
                reply = self._added[uuid] = self._reply(place, row, message)
                return place if place.reply is reply else _Place(reply)
            case {"type": "user", "message": message}:
                for block in _blocks(message):
                    asker = self._by_call.get(block.get("tool_use_id", ""))
                    (asker.results if asker else said).append(block)
            case {"type": "attachment", "rendered": list(rendered)}:
                said = [block for each in rendered for block in _blocks(each)]
            case {"compactMetadata": {"preservedMessages": {"anchorUuid": anchor, "uuids": list(kept)}}}:
                self._preserved[anchor] = kept
        self._added[uuid] = tuple(said)
        return _Place(place.reply, (*place.said, *said))

    def _reply(self, place: _Place, row: Json, message: Json) -> _Reply:
        blocks, usage = _blocks(message), message.get("usage")
        if not (reply := self._by_id.get(message.get("id", ""))):
            envelope = self._envelopes.get(self._side, {})
            if row.get("promptCacheRequested") == "1h" or count_at(
                usage, "cache_creation", "ephemeral_1h_input_tokens"
            ):
                envelope = envelope | _LONG_CACHE
            reply = _Reply(place, str(message.get("model", "")), moment(row.get("timestamp")), envelope)
            self._replies.append(reply)
            if message.get("id"):
                self._by_id[message["id"]] = reply
        reply.blocks += blocks
        reply.input = sum(count_at(usage, name) for name in _INPUT_FIELDS) or reply.input
        reply.output = max(reply.output, count_at(usage, "output_tokens"))
        self._by_call.update({block["id"]: reply for block in blocks if block.get("type") == "tool_use"})
        return reply

    def _carry_over(self, place: _Place, uuid: str) -> _Place:
        added = self._added.get(uuid, ())
        if isinstance(added, tuple):
            return _Place(place.reply, place.said + added)
        if not (place.reply and place.reply.blocks is added.blocks):
            self._replies.append(copy := replace(added, place=place, carried_over=True))
            return _Place(copy)
        return place


def _blocks(message: Json) -> list[Json]:
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else [dict(block) for block in content]

"""pi's logs: ~/.pi/agent/sessions/PROJECT/*.jsonl.

Rows form a tree by `parentId`, or a plain list in the first version. Messages are in pi's own form whatever the
provider was, and are written here in Anthropic's. A compaction keeps the rows from one that it names, and an edit
replaces or removes an earlier row.
"""

from collections.abc import Iterator
from typing import NamedTuple

from reefline.simulate.logs.base import Log, Messages, Place, text_blocks
from reefline.simulate.steps import Step, moment
from reefline.wire.dialects.base import count_at
from reefline.wire.json_spans import Json

_UNFINISHED = ("aborted", "error")  # such a reply is logged, but not sent again


class _Row(NamedTuple):
    """A row of the history as it then stood."""

    before: "_Row | None"
    id: object
    message: Json
    place: Place
    """After this row."""
    sections: Json
    tools: Json

    def history(self) -> list["_Row"]:
        rows = [self]
        while before := rows[-1].before:
            rows.append(before)
        return rows[-2::-1]  # without the root


_ROOT = _Row(None, None, {}, Place(), {}, {})


class PiLog(Log):
    agent = "pi"
    user_agent = "pi/"

    def __init__(self) -> None:
        super().__init__()
        self._messages = Messages("anthropic", "assistant", "content")
        self._steps: list[Step] = []
        self._rows: dict[object, _Row] = {None: _ROOT}
        self._newest, self._number, self._model = _ROOT, -1, ""
        self._envelope: tuple[Json, Json, Json] = {}, {}, {}

    @staticmethod
    def recognises(row: Json) -> bool:
        match row:
            case {"type": "session", "id": str()} | {"type": "message", "message": {"role": "toolResult"}}:
                return True
        return False

    def take(self, row: Json) -> None:
        self._number += 1
        id, before = row.get("id", self._number), self._rows.get(row.get("parentId", ""), self._newest)
        self._model = row.get("modelId") or self._model
        match row:
            case {"type": "message", "message": dict(message)}:
                if message["role"] == "assistant":
                    self._note_request(before, message, row)
                after = self._add(before, id, message)
            case {"type": "custom_message", "content": content} | {"type": "branch_summary", "summary": content}:
                after = self._add(before, id, {"role": "user", "content": content})
            case {"type": "compaction", "summary": str(summary)}:
                self.compactions += 1
                first, rows = row.get("firstKeptEntryId", row.get("firstKeptEntryIndex")), before.history()
                kept = rows[next((at for at, each in enumerate(rows) if each.id == first), len(rows)) :]
                summary_row = (id, {"role": "user", "content": summary})
                after = self._rebuild(before, [summary_row, *((each.id, each.message) for each in kept)])
            case {"type": "context_edit", "targetId": target, "replacement": replacement}:
                after = self._rebuild(before, list(_edited(before, target, replacement)))
            case _:  # it says nothing, but a compaction may name it
                after = self._add(before, id, {})
        self._rows[id] = self._newest = after

    def steps(self) -> list[Step]:
        return self._steps

    def _note_request(self, before: _Row, message: Json, row: Json) -> None:
        usage = message.get("usage")
        tokens = sum(count_at(usage, name) for name in ("input", "cacheRead", "cacheWrite"))
        if tokens or message.get("stopReason") != "error":
            self._steps += self._messages.step(
                before.place,
                _blocks(message.get("content")),
                str(message.get("model") or self._model),
                self._envelope_at(before),
                time=moment(message.get("timestamp") or row.get("timestamp")),
                input=tokens,
                output=count_at(usage, "output"),
            )

    def _add(self, before: _Row, id: object, message: Json) -> _Row:
        place, sections, tools = before.place, before.sections, before.tools
        match message:
            case {"role": "system"}:
                sections = sections | {"": message.get("content") or sections.get("")} | (message.get("sections") or {})
                tools = tools | {tool["name"]: None for tool in message.get("toolsRemoved") or ()}
                tools |= {tool["name"]: tool for tool in message.get("toolsAdded") or ()}
            case {"role": "assistant"}:
                if message.get("stopReason") not in _UNFINISHED:
                    place = self._messages.reply(place, _blocks(message.get("content")))
            case {"role": "toolResult", "toolCallId": call}:
                result = {"type": "tool_result", "tool_use_id": call, "content": _blocks(message.get("content"))}
                place = place.then([result | {"is_error": bool(message.get("isError"))}])
            case {"role": "bashExecution", "command": command} if not message.get("excludeFromContext"):
                place = place.then(text_blocks(f"Ran `{command}`\n```\n{message.get('output') or ''}\n```"))
            case {"content": content} | {"summary": content}:
                place = place.then(_blocks(content))
        return _Row(before, id, message, place, sections, tools)

    def _rebuild(self, old: _Row, messages: list[tuple[object, Json]]) -> _Row:
        """Another history, with the same system text and tools."""
        row = _ROOT._replace(sections=old.sections, tools=old.tools)
        for id, message in messages:
            row = self._add(row, id, {} if message.get("role") == "system" else message)
        return row

    def _envelope_at(self, row: _Row) -> Json:
        """Requests share one object for as long as the system text and tools stay the same."""
        if (row.sections, row.tools) != self._envelope[:2]:
            system = "\n\n".join(text for text in row.sections.values() if isinstance(text, str))
            tools = [
                {"name": name, "description": tool.get("description", ""), "input_schema": tool.get("parameters", {})}
                for name, tool in row.tools.items()
                if tool
            ]
            self._envelope = row.sections, row.tools, {"system": system, "tools": tools}
        return self._envelope[2]


def _edited(newest: _Row, target: object, replacement: Json | str | list[Json] | None) -> Iterator[tuple[object, Json]]:
    content = replacement["content"] if isinstance(replacement, dict) else replacement
    for row in newest.history():
        if row.id != target:
            yield row.id, row.message
        else:
            yield row.id, {} if replacement is None else row.message | {"content": content}


def _blocks(content: object) -> list[Json]:
    blocks = []
    for block in text_blocks(content):
        match block:
            case {"type": "text", "text": text}:
                blocks.append({"type": "text", "text": text})
            case {"type": "thinking", "thinking": text}:
                blocks.append({"type": "thinking", "thinking": text, "signature": block.get("thinkingSignature") or ""})
            case {"type": "toolCall", "id": id, "name": name}:
                blocks.append({"type": "tool_use", "id": id, "name": name, "input": block.get("arguments") or {}})
            case {"type": "image", "data": data, "mimeType": kind}:
                blocks.append({"type": "image", "source": {"type": "base64", "media_type": kind, "data": data}})
    return blocks

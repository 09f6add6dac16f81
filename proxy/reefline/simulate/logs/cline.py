"""Cline's logs, each one JSON document of messages in Anthropic's form with notes of Cline's own.

They are ~/.cline/data/sessions/ID/ID.messages.json, and before version 4 tasks/ID/api_conversation_history.json in the
extension's storage. Roo Code keeps the older form too.
"""

import json
from typing import Any

from reefline.simulate.logs.base import Log, Messages, Place, text_blocks
from reefline.simulate.steps import Step, moment
from reefline.wire.dialects.base import count_at
from reefline.wire.json_spans import Json

_SENT_FIELDS = {
    "text": ("text",),
    "thinking": ("thinking", "signature"),
    "redacted_thinking": ("data",),
    "tool_use": ("id", "name", "input"),
    "tool_result": ("tool_use_id", "content", "is_error"),
    "image": ("source",),
    "document": ("source",),
}


class ClineLog(Log):
    agent = "Cline"
    file_names = ("*.messages.json", "api_conversation_history.json")

    def __init__(self) -> None:
        super().__init__()
        self._messages = Messages("anthropic", "assistant", "content")
        self._steps: list[Step] = []

    @staticmethod
    def recognises(row: Json) -> bool:
        """A saved request of Cline's looks much the same, but names its model."""
        match row:
            case {"messages": [dict(first), *_] as messages} if "model" not in row:
                noted = any(isinstance(each, dict) and each.keys() & {"modelInfo", "ts"} for each in messages)
                marked = first.get("role") == "user" and "<environment_details>" in str(first.get("content"))
                return noted or marked or "sessionId" in row
        return row.keys() >= {"version", "sessionId", "messages"}

    def take(self, row: Json) -> None:
        place, envelope = Place(), {"system": row["system_prompt"]} if row.get("system_prompt") else {}
        model = next(filter(None, map(_model_of, row["messages"])), "")
        for message in row["messages"]:
            if "role" not in message or (message.get("metadata") or {}).get("displayOnly"):
                continue
            blocks = [_as_sent(block) for block in text_blocks(message.get("content"))]
            if message["role"] != "assistant":
                place = place.then(blocks)
                continue
            model, metrics = _model_of(message) or model, message.get("metrics")
            self._steps += self._messages.step(
                place,
                blocks,
                model,
                envelope,
                time=moment(message.get("ts")),
                input=count_at(metrics, "inputTokens") or _older_input(metrics),
                output=count_at(metrics, "outputTokens") or count_at(metrics, "tokens", "completion"),
            )
            place = self._messages.reply(place, blocks)

    def steps(self) -> list[Step]:
        return self._steps


def _model_of(message: Json) -> str:
    about = message.get("modelInfo") or {}
    return str(about.get("id") or about.get("modelId") or "")


def _older_input(metrics: Any) -> int:
    """For some providers `prompt` leaves out what was cached, which shows when it is the smaller."""
    prompt, cached = (count_at(metrics, "tokens", name) for name in ("prompt", "cached"))
    return prompt + cached * (cached > prompt)


def _as_sent(block: Json) -> Json:
    match block:
        case {"type": "image", "data": data}:
            source = {"type": "base64", "media_type": block.get("mediaType", "image/png"), "data": data}
            return {"type": "image", "source": source}
        case {"type": "tool_result", "content": list(items)} if all(map(_is_block, items)):
            block = block | {"content": list(map(_as_sent, items))}
        case {"type": "tool_result", "content": list() | dict() as value}:  # a tool's own structure goes as JSON
            block = block | {"content": json.dumps(value, ensure_ascii=False, separators=(",", ":"))}
        case {"type": "file", "content": str(text)}:
            return {"type": "text", "text": f'<file_content path="{block.get("path", "")}">\n{text}\n</file_content>'}
    names = _SENT_FIELDS.get(block.get("type", ""), block)
    return {name: block[name] for name in ("type", *names) if name in block}


def _is_block(item: object) -> bool:
    return isinstance(item, dict) and item.get("type") in ("text", "image", "document", "file")

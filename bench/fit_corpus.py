"""Transcripts for fitting and simulation: Chat Completions bodies, as `.json` or `.json.zst` files in one folder."""

import json
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import zstandard
from msgspec.structs import replace

from reefline_rules.analysis.sizes import estimate
from reefline_rules.analysis.transcript import FRAMING
from reefline_rules.conversation import Block, Kind, Message, Role

_SPEAKERS = {
    "system": (Role.SYSTEM, Kind.SYSTEM),
    "developer": (Role.SYSTEM, Kind.SYSTEM),
    "user": (Role.CLIENT, Kind.USER),
    "assistant": (Role.MODEL, Kind.PROSE),
    "tool": (Role.CLIENT, Kind.RESULT),
}


class Sample(NamedTuple):
    name: str
    messages: list[Message]
    repository: str = ""
    """The body's `source.repo`, or else its name. Transcripts of one repository are left out of a fit together."""

    def answers(self) -> Iterator[tuple[int, int]]:
        """Where each of the model's turns begins and ends."""
        for from_model, run in groupby(range(len(self.messages)), lambda n: self.messages[n].role is Role.MODEL):
            if from_model:
                numbers = list(run)
                yield numbers[0], numbers[-1] + 1


def load(folder: Path) -> list[Sample]:
    paths = sorted([*folder.glob("*.json"), *folder.glob("*.json.zst")])
    if not paths:
        raise SystemExit(f"{folder} holds no .json or .json.zst transcripts")
    return [_sample(path) for path in paths]


def _sample(path: Path) -> Sample:
    with zstandard.open(path, "rb") if path.suffix == ".zst" else path.open("rb") as file:
        body = json.load(file)
    system = [{"role": "system", "content": body["system"]}] if body.get("system") else []
    name, messages = path.name.partition(".")[0], [_message(message) for message in system + body["messages"]]
    return Sample(name, messages, body.get("source", {}).get("repo", name))


def _message(message: dict[str, Any]) -> Message:
    role, kind = _SPEAKERS[message["role"]]
    content = message.get("content") or ""
    text = content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)
    blocks = (
        [Block(kind, text, message.get("tool_call_id", ""), error=bool(message.get("is_error")))]
        if text or kind is Kind.RESULT
        else []
    )
    for call in message.get("tool_calls") or ():
        arguments = call["function"]["arguments"]
        arguments = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
        blocks.append(Block(Kind.CALL, arguments, call["id"], call["function"]["name"]))
    sized = tuple(replace(block, tokens=FRAMING + round(estimate(block.text))) for block in blocks)
    return Message(role, sized)

"""What a request shows of the agent that sent it."""

import re
from collections.abc import Mapping
from hashlib import sha256

from reefline.wire.body import RequestBody
from reefline_rules.conversation import Kind, Role

_CONVERSATION_HEADERS = (
    "x-claude-code-session-id",
    "x-claude-code-agent-id",
    "thread-id",
    "session-id",
    "x-session-id",
)
_SUBAGENT_HEADERS = ("x-claude-code-agent-id", "x-parent-session-id", "x-openai-subagent")
# How tool definitions show the recall tool, and the name to call it by if that is not the match itself.
_RECALL_SIGNS = (
    (re.compile(r"\b(?:mcp_{1,2})?reefline[_.-]{1,2}recall\b"), None),
    (re.compile(r'"mcp__reefline_{0,2}"'), "mcp__reefline__recall"),
    (re.compile(r'"name":"recall","description":"[^"]{0,600}reef:'), "recall"),
)


def conversation_of(history: RequestBody, headers: Mapping[str, str]) -> str:
    """A label for the journal. Side calls share a client's session id, so the opening turn is part of it."""
    named = "\0".join([headers.get(name, "") for name in _CONVERSATION_HEADERS]).encode(errors="replace")
    return sha256(history.links[max(history.opening() - 1, 0)].chain + named).hexdigest()[:12]


def is_subagent(headers: Mapping[str, str]) -> bool:
    return any(name in headers for name in _SUBAGENT_HEADERS)


def recall_tool(history: RequestBody) -> str | None:
    """The name under which this agent can call the recall tool, if it is among its tools."""
    fields = [entry for name, entry in history.preamble.items() if name in history.dialect.tool_fields]
    texts = [entry.message.blocks[0].text for entry in fields]
    for message in history.messages():
        if message.role is Role.SYSTEM:
            texts += [block.text for block in message.blocks if block.kind is Kind.OPAQUE]
    found = (name or match[0] for sign, name in _RECALL_SIGNS for text in texts if (match := sign.search(text)))
    return next(found, None)

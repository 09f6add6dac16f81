"""What a request's tool definitions show."""

import re
from typing import NamedTuple

# How the recall tool appears, and the name to call it by if that is not the match itself.
_RECALL = (
    (re.compile(r"\b(?:mcp_{1,2})?reefline[_.-]{1,2}recall\b"), None),
    (re.compile(r'"mcp__reefline_{0,2}"'), "mcp__reefline__recall"),
    (re.compile(r'"name":"recall","description":"[^"]{0,600}reef:'), "recall"),
)
_HOSTED = re.compile(
    r'"type":"(?:web_search|web_fetch|file_search|code_interpreter|code_execution|mcp|image_generation|tool_search)'
    r'|"(?:googleSearch|google_search|urlContext|url_context|codeExecution)"'
)


class ToolSigns(NamedTuple):
    offered: bool = False
    hosted: bool = False
    """Whether the provider runs one itself, so that a reply's usage may cover several passes."""
    recall: str | None = None
    """The name under which the agent can call the recall tool."""

    def plus(self, other: "ToolSigns") -> "ToolSigns":
        if not other.offered:
            return self
        return ToolSigns(True, self.hosted or other.hosted, self.recall or other.recall)


NO_TOOLS = ToolSigns()


def signs_in(definitions: str) -> ToolSigns:
    if len(definitions) <= len("[]"):
        return NO_TOOLS
    found = (
        name or match[0] for sign, name in _RECALL if "reef" in definitions and (match := sign.search(definitions))
    )
    return ToolSigns(True, bool(_HOSTED.search(definitions)), next(found, None))

"""The action in a model's text, for agents that have no native tool calls."""

import ast
import json
import re
from collections.abc import Iterator
from enum import IntEnum
from typing import Any, NamedTuple


class Strength(IntEnum):
    """How surely a text asks for something to be run."""

    NONE = 0
    CODE = 1  # a block of code at its end, as an answer in a chat may have too
    MARKUP = 2


class Action(NamedTuple):
    start: int
    end: int
    tool: str
    arguments: dict[str, Any]
    strength: Strength


_LONGEST = 400_000  # characters; a longer text is taken for prose
_TRAILING = 300  # characters that may follow an action which ends the turn
_MOST_TRIES = 64
_NAME = r"[A-Za-z_][\w.-]{0,59}"
_OPENING = re.compile(rf"""<({_NAME})(?:(?:=| name=)["']?({_NAME})["']?)?>""")
_WRAPPERS = ("args", "file", "function_calls", "arguments", "parameters")
_ASIDES = re.compile(r"think|thought|reason|analysis|plan$|reflect|scratch|summary|task_progress", re.IGNORECASE)
# Elements that hold a call with no parameters of its own, and the argument that their text stands for.
_BARE = re.compile(r"code|bash|shell|python|cmd|command|action|search|query|sql|tool(?:_\w+)?|(?:execute|run)\w*")
_TOOL_KEYS = ("tool_name", "tool", "action", "function", "name")
_INPUT_KEYS = ("arguments", "action_input", "args", "parameters", "params", "input", "tool_input")
_COMMAND_KEYS = ("commands", "command", "cmd", "keystrokes")
_LABELLED = re.compile(r"^(?:Action|ACTION|TOOL|Tool|RUN|COMMAND|CALL|EXEC\w*)(?: \d+)?:[ \t]*(\S.*)", re.MULTILINE)
_INPUT = re.compile(r"\s*(?:Action Input|Input|INPUT|Args|ARGS|Arguments)(?: \d+)?:\s*")
_REPLACEMENT = re.compile(r"^(\S{1,300})\n(?:```\w*\n)?<{7} SEARCH$", re.MULTILINE)
_FENCE = re.compile(r"^```+[\w-]*[ \t]*\r?\n", re.MULTILINE)
_SHELL_FENCE = re.compile(r"`+(?:\w*(?:bash|shell)|z?sh\b)")
_RESTATED = "\nCalling tools:\n"  # smolagents adds the action again, or gives a native call only in this form
_AS_PYTHON = re.compile(r"^Calling tools:\n\[\{'id': .*?'name': '(\w+)', 'arguments': (.*?)\}\}[,\]]", re.MULTILINE)
_FILE_HEADER = re.compile(rf"({_NAME})\n(?:file|path): (\S{{1,300}})\n(?:lines?: (.{{1,40}})\n)?")
_LAST_LINE = re.compile(rf"(?:\$ \S|{_NAME}[(\[].*[)\]]$)")


def find_action(text: str) -> Action | None:
    if len(text) > _LONGEST:
        return None
    for reader in (_whole_json, _markup, _as_python, _labelled, _replacement, _fenced, _last_line):
        if action := reader(text):
            return action._replace(end=len(text)) if text.startswith(_RESTATED, action.end) else action
    return None


def _elements(text: str) -> Iterator[tuple[re.Match[str], str, int]]:
    """The outermost elements, each with its content and its end. Agents escape nothing, so this is no XML parser."""
    at = 0
    for _ in range(_MOST_TRIES):
        if not (opening := _OPENING.search(text, at)):
            return
        at = opening.end()
        if (closing := text.find(f"</{opening[1]}>", at)) >= 0:
            at = closing + len(opening[1]) + 3
            yield opening, text[opening.end() : closing].strip("\n"), at


def _parameters(text: str, depth: int = 0) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for opening, content, _ in _elements(text) if text.lstrip().startswith("<") else ():
        name = opening[2] or opening[1]
        inner = _parameters(content, depth + 1) if name in _WRAPPERS and depth < len(_WRAPPERS) else {}
        for key, value in (inner or {name: content}).items():
            found[f"{key} {len(found)}" if key in found else key] = value
    return found


def _markup(text: str) -> Action | None:
    """`<read_file><path>…`, `<function=NAME>`, `<tool_call>{…}` and `<code>…`."""
    for opening, content, end in _elements(text):
        tag, start = opening[1], opening.start()
        if text.count("```", 0, start) % 2:  # an example, unless it is all of a block of code that ends the turn
            fence = _FENCE.match(text, text.rfind("```", 0, start))
            if not (fence and fence.end() == start and len(text) - end <= _TRAILING):
                continue
            start, end = fence.start(), text.find("```", end) + 3 if "```" in text[end:] else end
        if _ASIDES.match(tag):
            continue
        if tag in _WRAPPERS or tag == "tool_call":
            inner = _OPENING.match(content.lstrip())
            if inner and inner[2]:
                return Action(start, end, inner[2], _parameters(content.lstrip()[inner.end() :]), Strength.MARKUP)
        fields = _parameters(content) or _object(content)
        if call := _named_call(fields):
            return Action(start, end, *call, Strength.MARKUP)
        if opening[2] or (fields and ("_" in tag or _BARE.fullmatch(tag))):
            return Action(start, end, opening[2] or tag, fields, Strength.MARKUP)
        if _BARE.fullmatch(tag) and text[start - 1 : start] in ("", "\n"):
            return Action(start, end, tag, {"command": content}, Strength.MARKUP)
    return None


def _object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text, strict=False) if text.lstrip().startswith("{") else {}
    except (ValueError, RecursionError):
        return {}
    return dict(value)


def _named_call(fields: dict[str, Any]) -> tuple[str, dict[str, Any]] | None:
    """The tool and its arguments, where the fields name a tool."""
    key = next((key for key in _TOOL_KEYS if re.fullmatch(_NAME, str(fields.get(key, ""))[:80])), None)
    given = next((fields[key] for key in _INPUT_KEYS if key in fields), None)
    if not key or (key == "name" and given is None):
        return None
    if given is None:
        given = {name: value for name, value in fields.items() if name != key and not _ASIDES.match(name)}
    arguments = given if isinstance(given, dict) else _object(str(given)) or {"input": given}
    return str(fields[key]), arguments | ({"server": fields["server_name"]} if "server_name" in fields else {})


def _json_call(fields: dict[str, Any]) -> tuple[str, dict[str, Any]] | None:
    commands = next((fields[key] for key in _COMMAND_KEYS if key in fields), None)
    if (call := _named_call(fields)) or commands is None:
        return call
    listed = commands if isinstance(commands, list) else [commands]
    lines = [each.get("keystrokes", each) if isinstance(each, dict) else each for each in listed]
    thoughts = "\n".join(value for name, value in fields.items() if isinstance(value, str) and _ASIDES.match(name))
    return "shell", {"explanation": thoughts, "command": "\n".join(str(line).removesuffix("\n") for line in lines)}


def _whole_json(text: str) -> Action | None:
    call = _json_call(_object(text))
    return Action(0, len(text), *call, Strength.MARKUP) if call else None


def _as_python(text: str) -> Action | None:
    if not (found := _AS_PYTHON.search(text)):
        return None
    try:
        given = json.loads(json.dumps(ast.literal_eval(found[2])))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        given = found[2]
    arguments = given if isinstance(given, dict) else {"input": given}
    return Action(found.start(), len(text), found[1], arguments, Strength.MARKUP)


def _labelled(text: str) -> Action | None:
    """`Action: NAME`, with its input on that line or the next."""
    if not (found := _LABELLED.search(text)):
        return None
    if given := _INPUT.match(text, found.end()):
        rest, tool = text[given.end() :].strip(), found[1].strip()
        tool = tool if re.fullmatch(_NAME, tool) else "action"
        return Action(found.start(), len(text), tool, _object(rest) or {"input": rest}, Strength.MARKUP)
    if len(text) - found.end() > _TRAILING:
        return None
    strength = Strength.MARKUP if text.lstrip().startswith("Thought") else Strength.CODE
    return Action(found.start(), len(text), "action", {"command": text[found.start(1) :]}, strength)


def _replacement(text: str) -> Action | None:
    """A file's name, then SEARCH and REPLACE blocks."""
    if not (found := _REPLACEMENT.search(text)):
        return None
    end = text.find("\n", text.rfind("\n>>>>>>> ") + 1) + 1 or len(text)
    end = max(found.end(), end + 3 * text.startswith("```", end))
    return Action(found.start(), end, "edit", {"path": found[1], "edits": text[found.start() : end]}, Strength.MARKUP)


def _fenced(text: str) -> Action | None:
    """The last block of code."""
    last, at = None, 0
    while (opening := _FENCE.search(text, at)) and (closing := text.find("\n```", opening.end() - 1)) >= 0:
        last, at = (opening, text[opening.end() : closing]), closing + 4
    if not last:
        return None
    start, code = last[0].start(), last[1]
    if call := _json_call(_object(code)):
        return Action(start, at, *call, Strength.MARKUP)
    strength = Strength.CODE if len(text) - at <= _TRAILING else Strength.NONE
    if header := _FILE_HEADER.match(code):
        arguments = {"path": header[2], "lines": header[3], "content": code[header.end() :]}
        return Action(start, at, header[1], arguments, strength)
    return Action(start, at, "shell" if _SHELL_FENCE.match(last[0][0]) else "code", {"command": code}, strength)


def _last_line(text: str) -> Action | None:
    """`$ ls`, or `search("tides")`."""
    line = text.rstrip().rpartition("\n")[2]
    if len(line) > _TRAILING or not _LAST_LINE.match(line):
        return None
    return Action(text.rfind(line), len(text), "action", {"command": line}, Strength.CODE)

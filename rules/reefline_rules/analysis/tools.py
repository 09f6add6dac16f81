"""What Reefline knows about agents' tools, as tables, and the reading of a call by them.

A tool that no table names is judged by its arguments. That affects only labels and ranking: facts that delete need a
tool to be named here, or need no knowledge of it at all.
"""

import hashlib
import json
import math
import re
from collections.abc import Iterator
from enum import StrEnum
from functools import lru_cache
from typing import Any

from msgspec import Struct

from reefline_rules.analysis.sizes import clip, slices, utf8
from reefline_rules.conversation import Block


class Act(StrEnum):
    READ = "read"
    VIEW = "view"  # a shell command that prints files
    SEARCH = "search"
    SHELL = "shell"
    WRITE = "write"
    EDIT = "edit"
    TODO = "todo"  # a control result that the next of its kind replaces
    CONTROL = "control"
    RECALL = "recall"
    OTHER = "other"


READS, CHANGES = (Act.READ, Act.VIEW), (Act.EDIT, Act.WRITE)
FILE_ACTS = (*READS, *CHANGES)

# Tool names, in lower case and without `_`, `-` or a namespace.
_TOOLS = {
    Act.READ: "read readfile view viewfile readtextfile",
    Act.SEARCH: "grep glob rg ls grepsearch searchfilecontent listdirectory listdir listfiles searchfiles find",
    Act.TODO: "todowrite todoread writetodos updateplan updatetodolist managetodolist updatetopic tasklist",
    Act.CONTROL: "skill activateskill toolsearch agent task invokeagent delegatetoagent enterplanmode exitplanmode "
    "taskcreate taskupdate taskget taskoutput taskstop sendmessage workflow spawnagent waitagent",
}
# Tools whose result is a person's answer, and others with which the model speaks to the user.
_ASKING_TOOLS = (
    "askuserquestion askuser question askfollowupquestion requestuserinput requestuserinputasync askquestion askhuman "
    "askclarification human humaninput userinput getuserinput"
)
_ASKS = frozenset(_ASKING_TOOLS.split())
_TALKS = _ASKS | {"attemptcompletion", "planmoderespond", "finalanswer", "finish", "messageuser"}
_ASKS_IN_CODE = re.compile(r"\b(?:user_input|ask_user|ask_human)\(")
_ENDS_IN_CODE = re.compile(r"^final_answer\(", re.MULTILINE)
_ACTS = {name: act for act, names in _TOOLS.items() for name in names.split()} | dict.fromkeys(_ASKS, Act.CONTROL)
_CONTROL_NAMESPACES = ("collaboration.", "multi_agent", "goals.", "request_user_input")
_EDITORS = ("strreplacebasededittool", "strreplaceeditor", "texteditor")  # one tool; its `command` says what it does
_EDITOR_ACTS = {"view": Act.READ, "create": Act.WRITE}

# Argument names, spelt the same way.
_PATH = ("filepath", "path", "absolutepath", "targetfile", "filename", "file", "notebookpath")
_COMMAND = ("command", "cmd", "script")
_SUBJECT = ("pattern", "query", "url", "id", "skill", "name", "description")
_OLD = ("oldstring", "oldstr", "oldtext")
_EDITS = ("edits", "diff")
_CONTENT = ("content", "contents", "filetext")
_WHERE = ("line", "lines", "startline", "insertline", "append")  # content with these changes only part of a file
_ASIDES = ("description", "timeout", "timeoutms", "yieldtimems", "justification", "explanation")
_FIRST, _LAST, _COUNT, _RANGE = ("offset", "startline"), ("endline",), ("limit",), ("viewrange",)

_SHELLS = re.compile(r"bash|shell|terminal|^exec$|command|^cmd$")
_RECALL = re.compile(r"reefline[_.:/-]{1,2}recall|\breefline recall\b")
_PATCHED = re.compile(r"\*\*\* (?:Update|Add|Delete) File: ([^\n\\]{1,300})")
_PRINTS = re.compile(
    r"""(?:^|[;&|"'`\n] ?)(?:cat|nl|sed -n|head|tail|bat|Get-Content) (?![><])[^|;&\n<>]{0,300}?\.\w"""
)
_SEARCHES = re.compile(r"""(?:^|[;&"'`\n] ?)(?:rg|grep|git grep|find|ls|fd|tree) """)
_SHELL_PATH = r"""["']?((?!/dev/)[\w./~-]{1,300}\.[A-Za-z]\w{0,5})["']?"""
_SHELL_WRITES = re.compile(
    rf"(?:^|[;&|] ?)(?:(?:cat|echo|printf)\b[^\n|>]{{0,300}}>>? ?{_SHELL_PATH}|tee (?:-a )?{_SHELL_PATH}"
    rf"|(?:sed|perl) -\w*i\b[^\n]{{0,2000}}? {_SHELL_PATH}(?= *(?:$|[;&|])))",
    re.MULTILINE,
)
_HERE_DOCUMENT = re.compile(r"""<<-? ?["']?(\w+)["']?[^\n]*\n""")
_SEARCH_BLOCK = re.compile(r"^(?:<{7}|-{7}) SEARCH\n", re.MULTILINE)
_FILE = re.compile(r"(?<![\w./-])[\w./-]{1,300}\.[A-Za-z]\w{0,5}(?![\w/(-])")
_PLAIN_FILE = re.compile(r"(?!.*[A-Za-z\d]{24})[\w.-]{1,40}\.[A-Za-z]\w{0,5}")
_LONGEST_PARSED = 2_000_000
_COMMAND_READ, _SCRIPT_READ = 600, 100_000


class Call(Struct, frozen=True, gc=False):
    tool: str
    act: Act
    paths: tuple[str, ...]
    """The files that it reads or changes."""
    subject: str
    """What it is about, in a few words: a path, a command or a pattern."""
    signature: bytes
    """Equal for calls that do the same thing."""
    lines: tuple[float, float] = (1, math.inf)
    """The range that a read asks for."""
    manner: str = ""
    """A read's other arguments, such as pages or a revision."""
    changes: tuple[str, ...] = ()
    """The files that it changes, also by a shell command."""
    asks: bool = False
    """Whether its result is a person's answer."""
    talks: bool = False
    """Whether it is addressed to the user."""

    @property
    def label(self) -> str:
        return f"{self.tool} {self.subject}".strip()

    @property
    def is_shell(self) -> bool:
        return self.act not in (Act.OTHER, Act.CONTROL) and bool(_SHELLS.search(self.tool.lower()))

    @property
    def public_label(self) -> str:
        """For the journal and the log, which must hold no secret from a call's arguments."""
        about_files = self.act in (Act.READ, Act.WRITE, Act.EDIT) and self.paths
        name = file_name(self.paths[0]) if about_files else ""
        return f"{self.tool} {name}" if _PLAIN_FILE.fullmatch(name) else self.tool


UNKNOWN_CALL = Call("a tool", Act.OTHER, (), "", b"")
ATTACHED = Call("attached text", Act.OTHER, (), "", b"")


def read_call(block: Block) -> Call:
    given = _arguments(block)
    arguments = {_plain(name): value for name, value in given.items() if value not in ("", None)}
    name = _plain(block.tool.rpartition("__")[2].rpartition(".")[2])
    path = _first_text(arguments, _PATH)
    script = _first_text(arguments, (*_COMMAND, "input"))[:_SCRIPT_READ]
    command = script[:_COMMAND_READ]
    patched = tuple(dict.fromkeys(path for part in slices(block.text) for path in _PATCHED.findall(part)))
    if name in _EDITORS:
        act, command = _EDITOR_ACTS.get(command, Act.EDIT), ""
    elif _RECALL.search(block.tool) or (not patched and _RECALL.search(command)):
        act = Act.RECALL
    elif block.tool.startswith(_CONTROL_NAMESPACES):
        act = Act.CONTROL
    else:
        act = _ACTS.get(name) or (Act.EDIT if patched else _act_by_arguments(arguments, path, command))
    paths = patched or (tuple(files_named(command)) if act is Act.VIEW else (path,) if path else ())
    if act in READS and any(file_name(path) == "SKILL.md" for path in paths):
        act = Act.CONTROL
    if act in (Act.READ, Act.WRITE, Act.EDIT):
        subject = ", ".join(map(short_path, paths[:3]))
    else:
        subject = _short_command(command) or _first_text(arguments, _SUBJECT) or short_path(path)
    essence = sorted((name, str(value)) for name, value in arguments.items() if name not in _ASIDES)
    signature = hashlib.sha256(utf8(repr((block.tool, essence)))).digest()
    if act is not Act.READ:
        changes = paths if act in CHANGES else _written_by(script)
        asks = name in _ASKS or (name == "code" and bool(_ASKS_IN_CODE.search(script)))
        talks = asks or name in _TALKS or (name == "code" and bool(_ENDS_IN_CODE.search(script)))
        return Call(block.tool, act, paths, clip(subject, 80), signature, changes=changes, asks=asks, talks=talks)
    known = (*_PATH, *_FIRST, *_LAST, *_COUNT, *_RANGE, "command")
    manner = repr([(name, value) for name, value in essence if name not in known and arguments[name]])
    return Call(block.tool, act, paths, clip(subject, 80), signature, _range(arguments), manner)


def call_texts(block: Block) -> tuple[str, str, str]:
    """A call's arguments, unescaped: the text that it brings, the text that it replaces, and its paths."""
    new: list[str] = []
    old: list[str] = []
    rest: list[str] = []
    for name, text in _strings(_arguments(block)):
        if name in _EDITS:
            first, *blocks = _SEARCH_BLOCK.split(text)
            halves = [block.partition("\n=======\n") for block in blocks]
            old += [half[0] for half in halves]
            text = first + "".join(half[2] for half in halves)
        (old if name in _OLD else rest if name in (*_PATH, "workdir") else new).append(text)
    if _plain(block.tool) in _EDITORS:
        new = [text for text in new if text not in ("view", "create", "str_replace", "insert")]
    return "\n".join(new), "\n".join(old), "\n".join(rest)


def arguments_of(block: Block) -> list[tuple[str, str]]:
    """A call's arguments by name, as a person would read them."""
    items = _arguments(block).items()
    return [(name, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)) for name, value in items]


def files_named(text: str) -> list[str]:
    return _FILE.findall(text)


def file_name(path: str) -> str:
    return path.rpartition("/")[2].rpartition("\\")[2]


def short_path(path: str) -> str:
    parts = path.split("/")
    return path if len(path) <= 40 or len(parts) <= 3 else "…/" + "/".join(parts[-2:])


def _written_by(script: str) -> tuple[str, ...]:
    """The files that a shell script plainly writes, by redirection or by editing in place."""
    commands, at = [], 0
    while found := _HERE_DOCUMENT.search(script, at):
        commands.append(script[at : found.end()])
        at = script.find(f"\n{found[1]}", found.end() - 1) + 1 or len(script)
    text = "".join([*commands, script[at:]])
    return tuple(dict.fromkeys(path for paths in _SHELL_WRITES.findall(text) for path in paths if path))


def _short_command(command: str) -> str:
    command = re.sub(r"^cd \S+ && ", "", command)
    return re.sub(r"(?<![\w.:/-])/[\w./-]{40,}", lambda path: short_path(path[0]), command)


@lru_cache(maxsize=1024)
def _plain(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "")


def _arguments(block: Block) -> dict[str, Any]:
    try:
        parsed = json.loads(block.text) if len(block.text) <= _LONGEST_PARSED else None
    except (ValueError, RecursionError):
        parsed = None
    return parsed if isinstance(parsed, dict) else {"input": block.text}


def _strings(arguments: dict[str, Any]) -> Iterator[tuple[str, str]]:
    waiting: list[tuple[str, Any]] = [("", arguments)]
    while waiting:
        name, value = waiting.pop()
        if isinstance(value, dict):
            waiting += [(_plain(key), child) for key, child in reversed(value.items())]
        elif isinstance(value, list):
            waiting += [(name, child) for child in reversed(value)]
        elif isinstance(value, str) and value:
            yield name, value


def _first_text(arguments: dict[str, Any], names: tuple[str, ...]) -> str:
    for value in map(arguments.get, names):
        if isinstance(value, str):
            return value
        if isinstance(value, list) and value and all(isinstance(word, str) for word in value):
            return value[-1] if value[1:2] in (["-c"], ["-lc"]) else " ".join(value)
    return ""


def _act_by_arguments(arguments: dict[str, Any], path: str, command: str) -> Act:
    if path and arguments.keys() & {*_OLD, *_EDITS}:
        return Act.EDIT
    if path and arguments.keys() & _CONTENT:
        return Act.EDIT if arguments.keys() & _WHERE else Act.WRITE
    if _PRINTS.search(command):
        return Act.VIEW
    if _SEARCHES.search(command):
        return Act.SEARCH
    return Act.SHELL if command else Act.OTHER


def _range(arguments: dict[str, Any]) -> tuple[float, float]:
    """A range that cannot be understood is NaN, which covers nothing and which nothing covers."""

    def number(names: tuple[str, ...], default: float) -> Any:
        return next((arguments[name] for name in names if name in arguments), default)

    try:
        first, last = map(float, arguments.get(_RANGE[0]) or (number(_FIRST, 1), number(_LAST, math.inf)))
        count = float(number(_COUNT, math.inf))
    except (TypeError, ValueError, OverflowError):
        return math.nan, math.nan
    if first < 0:
        return math.nan, math.nan
    return max(first, 1), min(math.inf if last < 0 else last, max(first, 1) + count - 1)

"""What changes from one run of an agent to the next by itself, and in which part of a request.

A date is volatile in a client's clock line, and nowhere else. So each rule names the places in which it holds.
"""

import os
import re
import stat
import tempfile
from collections.abc import Callable, Iterable
from enum import Flag, auto
from functools import cache
from typing import NamedTuple


class Place(Flag):
    CLIENT = auto()
    """The system prompt, and the notes that a client wraps in its own tags."""
    OUTPUT = auto()
    MODEL = auto()
    PERSON = auto()
    ANY = CLIENT | OUTPUT | MODEL | PERSON


class Rule(NamedTuple):
    kind: str
    places: Place
    pattern: str
    """Its last group is the value that may differ. Without a group, all of it is."""
    mapped: bool = True
    """Whether a reply that quotes the recorded value gets today's instead."""
    allows: Callable[[str, str], bool] | None = None
    """A further condition on the recorded value and today's."""


FOLDER, CLOCK, ENVIRONMENT, TIMING, RUN_ID = "folder", "clock", "environment", "timing", "run id"
LISTED = "match_ignore"

# Fields that label a request or date a message, and fields that time a tool.
LABEL_FIELDS = frozenset(("metadata", "client_metadata", "prompt_cache_key", "user", "safety_identifier", "session_id"))
STAMP_FIELDS = frozenset(("timestamp", "created_at", "create_time", "internal_chat_message_metadata_passthrough"))
_TIMING_NAME = r"(?:wall[_ ]time|elapsed(?:[_ ]time)?|execution[_ ]time|took|duration(?=_))(?:_(?:ms|s|secs|seconds))?"
TIMING_FIELD = re.compile(_TIMING_NAME)

_TAGS = "system-reminder|task-notification|environment_context|session_context|environment_details|env"
CLIENT_NOTE = re.compile(rf"<({_TAGS})>.*?(?:</\1>|\Z)", re.DOTALL)

_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}"
_WEEKDAY = r"(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]{0,6}"
_TIME = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?:\s?[AaPp][Mm])?(?:Z|[+-]\d\d:?\d\d| [A-Z]{2,4}T| UTC| GMT)?"
_DATE = (
    rf"(?:{_WEEKDAY},? )?(?:\d{{4}}[-/]\d\d?[-/]\d\d?|\d\d?[/.]\d\d?[/.]\d{{4}}|\d\d? {_MONTH},? \d{{4}}"
    rf"|{_MONTH} +\d\d?(?:st|nd|rd|th)?(?: {_TIME})?,? \d{{4}})(?:,? \(?{_WEEKDAY}\)?)?"
)
_CLOCK_LABEL = (
    r"(?i:\b(?:today(?= is|:)|(?:today['’]s|current)[ _](?:date|time)(?:time|stamp|(?: and | & |/)time)?"
    r"|date(?= is now| has changed))(?: \([^)\n]{1,20}\)| in ISO[^:\n]{0,20})?(?: is)?(?: now)?)[:>*\s]{1,6}"
)
_SECONDS = r"(?:\d+ ?m(?:in)? ?)?\d+(?:\.\d+)? ?(?:[mµ]?s|secs?|(?:milli)?seconds?)\b"
_FINISHED = r"(?i:\b(?:passed|failed|errors?|skipped|ran|finished|completed?|done|built|compiled|\w+ed \d+ \w+)\b)"
_PATH = r"(?:[A-Za-z]:\\|/)[^\n<>`\"]*[^\s<>`\".]"
_STEPS = r"(?:(?:/[\w.+@-]++){0,16}|[A-Za-z]:(?:\\++[\w .~-]++){0,16})"
_SLASH = r"(?:/|\\+)"
_TEMP = (
    r"(?<![\w.](?<!\\[nrt]))(?:(?:/private|/var)?/tmp|(?:/private)?/var/folders/[\w+-]+/[\w+-]+/T"
    r"|[A-Z]:\\+Users\\+[^\\\n]{1,64}\\+AppData\\+Local\\+Temp"
)
_IN_BASETEMP = rf"(?:{_SLASH}popen-gw\d+)?(?:{_SLASH}[\w-]*\d(?![\w-]|\.\w))?"
PYTEST_FOLDER = rf"{_STEPS}{_SLASH}pytest-of-[\w.@-]+{_SLASH}pytest-\d+{_IN_BASETEMP}"
_TOOLS = Place.CLIENT | Place.OUTPUT
# The working folder and the home. They come first, since either may lie within a temporary folder.
_CLIENTS_FOLDERS = (
    Rule(FOLDER, Place.CLIENT, rf"(?:(?i:working directory|workspace root folder)(?: is)?: |<cwd>)({_PATH})"),
    Rule(FOLDER, Place.CLIENT, rf"Workspace Directories:\*\*\n +- ({_PATH})"),
    Rule(FOLDER, _TOOLS, rf"(?=[/A-Z])({_STEPS})(?<=\w){_SLASH}\.(?:claude|codex|gemini){_SLASH}"),
)


def _is_new_private_folder(recorded: str, today: str) -> bool:
    """`mkdtemp` with a prefix makes a name like any other. It shows by its length, and by the folder that it makes."""
    names = [re.split(r"[/\\]", path)[-1] for path in (recorded, today)]
    if len(names[0]) != len(names[1]) or names[0][:-10] != names[1][:-10] or not os.path.isdir(today):
        return False
    return stat.S_IMODE(os.stat(today).st_mode) == 0o700


@cache
def _built_in() -> tuple[Rule, ...]:
    temp = f"{_TEMP}|{re.escape(tempfile.gettempdir())}){_SLASH}"
    return (
        Rule(FOLDER, Place.ANY, PYTEST_FOLDER),
        Rule(FOLDER, Place.ANY, rf"{temp}tmp\.?[A-Za-z0-9_]{{6,10}}\b|(?<=[/\\])tmp[a-z0-9_]{{8}}\b"),
        Rule(FOLDER, _TOOLS, rf"(?:{temp})?claude-\d+(?=/-)"),
        Rule(FOLDER, Place.ANY, rf"{temp}[\w.-]{{5,}}\w", allows=_is_new_private_folder),
        # The names under which clients keep a project's files, and output that was too long to send.
        Rule(RUN_ID, _TOOLS, r"(?:/projects|/claude-\d+)/(-[\w-]+)"),
        Rule(RUN_ID, _TOOLS, r"/([0-9a-f-]{36})/(?:tool-results|tasks|subagents|scratchpad)\b"),
        Rule(RUN_ID, _TOOLS, r"/(?:tool-results|tool-outputs?|[0-9a-f-]{36}/tasks)/([\w-]+)"),
        Rule(RUN_ID, _TOOLS, r"/tool-outputs/[\w-]+/([\w-]+)"),
        Rule(CLOCK, Place.CLIENT, rf"{_CLOCK_LABEL}({_DATE}(?:(?:T|,? (?:at )?){_TIME})?|{_TIME})"),
        Rule(ENVIRONMENT, Place.CLIENT, r"(?:OS Version: |Git user: |<timezone>)([^\n<]+)", mapped=False),
        Rule(ENVIRONMENT, Place.CLIENT, r"(?:Platform|OS|operating system is): (linux|darwin|win32)\b", mapped=False),
        Rule(ENVIRONMENT, Place.CLIENT, r"(?:Shell: |<shell>)(\w*sh|unknown)\b", mapped=False),
        Rule(ENVIRONMENT, Place.CLIENT, r"\b(?:cc_version|cch)=([\w.]+)", mapped=False),
        Rule(ENVIRONMENT, Place.CLIENT, r"Recent commits:((?:\n[0-9a-f]{7,40} .*)+)", mapped=False),
        Rule(TIMING, Place.OUTPUT, rf"{_FINISHED}[^\n]{{0,80}}? in ({_SECONDS})"),
        Rule(TIMING, Place.OUTPUT, rf"(?i:\b(?:took|elapsed|time|duration|real|user|sys))[:=\s]+({_SECONDS})"),
        Rule(TIMING, Place.OUTPUT, rf"(?:^ok\s+\S+\s+|(?:PASS|FAIL|[✓✔✕]).{{1,200}} \()({_SECONDS})"),
        Rule(TIMING, Place.OUTPUT, rf"""(?i:\b{_TIMING_NAME})\\*["']?[:=>] ?(\d[\d.]*(?:e-\d+)?)""", mapped=False),
        Rule(TIMING, Place.OUTPUT, rf"[-dl][-rwxsStT]{{9}}\S? .{{1,80}}? ({_MONTH} +\d\d? \d\d:\d\d) ", mapped=False),
        Rule(RUN_ID, Place.OUTPUT, r'(?:Chunk ID: |"chunk_id":")([0-9a-f]{6})(?=\nWall time|","wall_time)', False),
        Rule(RUN_ID, Place.OUTPUT, r'(?:running with session ID |"wall_time_seconds":[^{}]{1,99}?"session_id":)(\d+)'),
        Rule(RUN_ID, Place.OUTPUT, r"(?:Process Group PGID|Background PIDs): (\d+(?:, \d+)*)"),
        Rule(RUN_ID, Place.OUTPUT, r"(?:agentId: |background with ID: |<task-id>|task_id: (?=ses_))(\w+)"),
    )


def rules_for(listed: Iterable[str], temp_folders: Iterable[str], strict: bool) -> list[Rule]:
    """The first rule to claim a stretch of text has it. Strict replay has only the user's own."""
    own = [Rule(LISTED, Place.ANY, pattern) for pattern in listed]
    bases = [Rule(FOLDER, Place.ANY, re.escape(folder) + _IN_BASETEMP) for folder in temp_folders]
    return own if strict else [*own, *_CLIENTS_FOLDERS, *bases, *_built_in()]

"""Known ways in which agents put output into the user's messages, and a person's words into output."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from reefline_rules.analysis.clients.actions import Strength

_HEAD = 2000  # characters in which a header is sought


def _any(*patterns: str) -> re.Pattern[str]:
    return re.compile(r"\s{0,9}(?:" + "|".join(patterns) + ")")


_CLINE_HEADER = r"\[\w+(?: (?s:.){0,1500}?)?\] Result:"
# How output opens, by agent. A person would type none of these.
HEADERS = {
    "Cline and Roo": _any(
        _CLINE_HEADER,
        r"(?=\[ERROR\] You did not use a tool|\[TASK RESUMPTION\] This task)",
        r"(?=The user provided the following feedback:\n<feedback>)",
    ),
    "mini-swe-agent": _any(
        r"(?:<exception>(?s:.)*?</exception>\s*)?<returncode>-?\d+</returncode>",
        r"(?=Please always provide EXACTLY ONE action|Format error:\s+<error>|The last command <command>)",
    ),
    "smolagents": _any(r"(?:Call id: \S+\n)?Observation:(?=\nExecution logs:)", r"Call id: \S+(?=\nError:\n)"),
    "OpenHands": _any(r"EXECUTION RESULT of \[[\w.-]+\]:"),
    "Terminus": _any(
        r"(?:New Terminal Output|Current Terminal Screen"
        r"|Previous response had (?:warnings|parsing errors)):(?=\n)"
    ),
    "SWE-agent": _any(r"(?=Old environment output: \(\d+ lines omitted\))"),
    "LangChain": _any(r"TOOL RESPONSE: ?\n-{5,}"),
    "aider": _any(r"(?=# Fix any errors below, if possible\.\n)"),
    "Hermes and Qwen": _any(r"(?=<(?:tool_response|tool_result|tool_output|function_results|observation)[\s>])"),
}
# A person might type these, so they count only after an action of this strength.
HEADERS_AFTER_ACTION = {
    "SWE-agent and Terminus": (Strength.CODE, _any(r"(?:OBSERVATION|Current terminal state):(?=\n)")),
    "ReAct and smolagents": (Strength.MARKUP, _any(r"Observation(?: \d+)?:")),
}
# How output ends, where it has no opening.
FOOTERS = {
    "smolagents": re.compile(r"\nNow let's retry: take care not to repeat previous errors!.*\s*\Z"),
    "SWE-agent": re.compile(r"\(Open file: .*\)\n\(Current directory: .*\)\nbash-\$\s*\Z"),
}
_ENDS_IN_HEADER = re.compile(r"\] Result:\s*\Z")
# aider's edits must match these files exactly, so nothing in such a message is taken for output.
_FILES_TO_EDIT = _any(
    r"I have \*added these files to the chat\*|Here are some READ ONLY files|Here are summaries of some files"
)


def header_end(text: str, strength: Strength, patterns: tuple[str, ...]) -> int | None:
    """Where the header ends if this is output in a known format, or in one of the user's `patterns`."""
    head = text[:_HEAD]
    if _FILES_TO_EDIT.match(head):
        return None
    for header in (*HEADERS.values(), *(each for least, each in HEADERS_AFTER_ACTION.values() if strength >= least)):
        if found := header.match(head):
            return found.end()
    if any(footer.search(text[-_HEAD:]) for footer in FOOTERS.values()):
        return 0
    return 0 if any(re.match(pattern, text) for pattern in patterns) else None


def announces_output(text: str, header: int) -> bool:
    """Whether a block of output ends with its header, so that the output itself is the message's next block."""
    return (len(text) - header < 9 and not text[header:].strip()) or bool(_ENDS_IN_HEADER.search(text[-40:]))


# Text that a client attaches to a user's turn: what opens it, and what closes it. Tags in a lookbehind stay outside.
_ATTACHMENTS = {
    "Cline's state": (r"<environment_details>", "</environment_details>"),
    "Cline's mentions": (r'<file_content path="', "</file_content>"),
    "Claude Code's @file": (r"<system-reminder>\s*Result of calling the \w+ tool", "</system-reminder>"),
    "Claude Code's !command": (r"<bash-stdout>(?=[^<]{600}|(?!(?s:.){0,600}</bash-stdout>))", "</bash-stdout>"),
    "Codex's !command": (r"(?<=</command>\n)<result>", "</result>"),
    "Gemini CLI's !command": (r"(?<=This produced the following result:\n)```", "\n```"),
    "Gemini CLI's @file": (r"--- Content from referenced files ---", "--- End of content ---"),
    "aider's /run": (r"(?<=\nAnd got this output:\n\n)", None),
    "retrieved documents": (r"<context>(?=\s*<(?:source|document)\b)", "</context>"),
    "retrieved sources": (r'<source id="\d+"', "</source>"),
    "ReAct in one message": (r"Observation: ", "\nThought:"),
}
_ONLY_WITH = {"ReAct in one message": "\nAction Input: ", "aider's /run": "I ran this command:"}
BARE_CONTEXT = re.compile(r"^<context>", re.MULTILINE)
"""A person may write this too, so it counts only where a template puts it into turn after turn."""
_NAMES = tuple(_ATTACHMENTS)
_ATTACHED = re.compile("^(?:" + "|".join(f"({opening})" for opening, _ in _ATTACHMENTS.values()) + ")", re.MULTILINE)
_ATTACHED_OR_BARE = re.compile(f"{_ATTACHED.pattern}|{BARE_CONTEXT.pattern}", re.MULTILINE)
_LEADS_TO_FILE = re.compile(r"Called the Read tool with the following input: \{.*\}|\s*Content from @.*:\s*")
_STATE = "<environment_details>", "</environment_details>"


def attachments(text: str, bare_context: bool) -> Iterator[tuple[int, int]]:
    """The spans of a user's block that the client attached."""
    openings = _ATTACHED_OR_BARE if bare_context else _ATTACHED
    at, counted, fences, unclosed = len(text) if _FILES_TO_EDIT.match(text) else 0, 0, 0, set[str]()
    while at < len(text) and (found := openings.search(text, at)):
        name = _NAMES[found.lastindex - 1] if found.lastindex else "retrieved documents"
        closing, start, at = _ATTACHMENTS[name][1], found.start(), max(found.end(), found.start() + 1)
        fences, counted = fences + text.count("```", counted, start), start
        if fences % 2 or name in unclosed or _ONLY_WITH.get(name, "") not in text[max(0, start - _HEAD) : start]:
            continue
        if (end := text.find(closing, at) if closing else len(text)) < 0:
            unclosed.add(name)
            continue
        at = counted = end + len(closing or "")
        yield start, at


def leads_to_attachment(text: str) -> bool:
    """Whether the next block of the message is a file that the client attached."""
    return len(text) < _HEAD and bool(_LEADS_TO_FILE.fullmatch(text))


def is_routine_state(text: str) -> bool:
    """Whether this is a report of the client's state with no listing of files, which says nothing once it is old."""
    return len(text) < _HEAD and text.lstrip().startswith(_STATE[0])


def state_start(text: str) -> int:
    """Where the client's report of its state begins, at the end of some output. Its length if there is none."""
    start = text.rfind(f"\n{_STATE[0]}") + 1 if text[-80:].rstrip().endswith(_STATE[1]) else 0
    return start or len(text)


class Mark(NamedTuple):
    start: int
    end: int
    is_person: bool
    """Otherwise it holds standing instructions."""


_IN_RESULTS = re.compile(r"<(feedback|user_message)>\n")
_IN_TEXT = re.compile(
    r"<(feedback|answer|task|new_task|EXTRA_INFO|user|(?:user|human|operator)[_-]\w{1,20}|human)(?: [^<>\n]{0,80})?>"
    r"|^(?:New task:|Interrupted by user:|The user added a new task:|Commands not executed\.)"
    r"|^[\[#* ]{0,4}(?i:(?:(?:new |a )?(?:message|note|feedback|instructions?) from (?:the )?(?:user|human|operator)"
    r"|(?:the )?(?:user|human|operator) "
    r"(?:feedback|message|said|says|wrote|added|adds|note|comment|instructions?)))[\]*]{0,2}:"
    r"|(?<=\n\n)\[?(?:User|USER|Human|HUMAN)[:\]]",
    re.MULTILINE,
)


def marks(text: str, end: int, native: bool) -> Iterator[Mark]:
    """The spans of some output that are marked as a person's. A mark that is no element runs to the `end`."""
    at, unclosed = 0, set[str]()
    while found := (_IN_RESULTS if native else _IN_TEXT).search(text, at, end):
        tag, at = found[1], found.end()
        if not tag:
            yield Mark(found.start(), end, True)
            return
        if tag in unclosed or (closing := text.find(f"</{tag}>", at, end)) < 0:
            unclosed.add(tag)
            continue
        at = closing + len(tag) + 3
        yield Mark(found.start(), at, tag != "EXTRA_INFO")

"""What a client injects into a conversation, as opposed to what a person writes."""

import re
from collections.abc import Iterator

from reefline_rules.conversation import Block, Kind

# Elements that clients wrap their own text in. A person's words may follow them in the same block.
_TAGS = (
    "system-reminder|environment_context|user_instructions|INSTRUCTIONS|collaboration_mode|permissions|skill-context|"
    "skill|local-command-caveat|local-command-stdout|local-command-stderr|task-notification|turn_aborted|"
    "subagent_notification|session_context|current_datetime|reminder|ide_opened_file|ide_selection|total_tokens|"
    "system_warning|environment_details|bash-stdout|bash-stderr"
)
_ELEMENT = re.compile(rf"\s*+<({_TAGS})[\s>]")
_OPENINGS = (
    "# AGENTS.md instructions",
    "Base directory for this skill:",
    "[Request interrupted by user",
    "Caveat: The messages below were generated",
    "This is the Gemini CLI. We are setting up",
)

# Notices that the next one of their kind makes stale. The whole notice must match.
_TIME = r"[\w ,:.+/()-]{6,60}"
_PASSING = re.compile(
    r"(?:<(?:system-reminder|system_warning)>\s*)?(?:"
    r"(?P<countdown>(?:<total_tokens>)?(?:you have |about )*[\d,.]+k? tokens (?:left|remain(?:ing)?)[\w ]{0,30}\.?"
    r"(?:</total_tokens>)?|(?:token usage|tokens (?:left|remaining|used)|remaining tokens):[\d,./; ]+(?:remaining)?\.?)"
    rf"|(?P<time><current_datetime>{_TIME}</current_datetime>|(?:the )?current (?:date and )?time(?: is|:) ?\d{_TIME})"
    r"|(?P<nudge>The (?:TodoWrite|task) tools? ha(?:s|ve)n't been used recently\.[^<]*)"
    r")\s*(?:</(?:system-reminder|system_warning)>)?",
    re.IGNORECASE,
)
_LONGEST_PASSING = 1500

_OPEN, _CLOSE = "<system-reminder>", "</system-reminder>"
_REMINDERS_REACH = 200_000  # characters from a result's end
_MOST_REMINDERS = 100
_INSTRUCTIONS = re.compile(r"Contents of \S{0,300}\.md|Instructions from:")
# How Claude Code and opencode pass on what a person typed while the model was working, wherever they put it.
_MID_TURN = re.compile(r"\s*(?:<system-reminder>\s*)?The user sent (?:the following|a new|a|their latest) message")
# How a result opens when a person's words follow in it.
_WORDS_FOLLOW = re.compile(
    r"\s*(?:Error: )?(?:"
    r"(?:The user doesn't want to|Permission for this tool use was denied)[^\n]{0,300}[Tt]he user said:"  # Claude Code
    r"|(?:User has answered your|Your questions have been answered|The user (?:answered|responded):)"
    r"|User has approved (?s:.){0,1000}?(?:\(edited by user\)|as the user edited it)"
    r"|The user rejected permission[^\n]{0,80}feedback:"  # opencode
    r"|Plan rejected\. User feedback:"  # Gemini CLI
    r"|[\w ]{0,20} rejected by user: "  # Codex
    r'|\{"status": ?"(?:denied|approved)",[^\n]{0,200}"feedback":'  # Roo
    r")"
)


def human_words(block: Block) -> str:
    """What a person wrote in a block of the user's or the system's role, less what the client put before it."""
    text, start = block.text, 0
    while not _MID_TURN.match(text, start):
        if not (element := _ELEMENT.match(text, start)) or (end := text.find(f"</{element[1]}>", start)) < 0:
            words = text[start:].strip() if block.kind is Kind.USER and not passing_kind(block) else ""
            return "" if words.startswith(_OPENINGS) else words
        start = end + len(element[1]) + 3
    return text[start:].strip()


def passing_kind(block: Block) -> str:
    """The kind of a notice that a later one of that kind replaces. Empty for anything else."""
    if len(block.text) > _LONGEST_PASSING or not (found := _PASSING.fullmatch(block.text.strip())):
        return ""
    could_be_typed = block.kind is Kind.USER and not block.text.lstrip().startswith("<")
    return "" if could_be_typed else found.lastgroup or ""


def reminder_starts(text: str) -> Iterator[int]:
    """Where each of the reminders that a client appended to a result begins, from the last to the first."""
    start, earliest = len(text), max(0, len(text) - _REMINDERS_REACH)
    for _ in range(_MOST_REMINDERS):
        closed = text[max(0, start - 64) : start].rstrip().endswith(_CLOSE)
        if not closed or (start := text.rfind(_OPEN, earliest, start)) < 0:
            return
        yield start


def carries_words(reminder: str) -> bool:
    return bool(_MID_TURN.match(reminder))


def carries_instructions(reminder: str) -> bool:
    return bool(_INSTRUCTIONS.search(reminder))


def opens_with_words(result: str) -> bool:
    return bool(_WORDS_FOLLOW.match(result))

"""What a client injects into a conversation, as opposed to what a person writes."""

import re

from reefline_rules.conversation import Block, Kind

# Elements that clients wrap their own text in. A person's words may follow them in the same block.
_TAGS = (
    "system-reminder|environment_context|user_instructions|INSTRUCTIONS|collaboration_mode|permissions|skill-context|"
    "skill|local-command-caveat|local-command-stdout|local-command-stderr|task-notification|turn_aborted|"
    "subagent_notification|session_context|current_datetime|reminder|ide_opened_file|ide_selection|total_tokens|"
    "system_warning|environment_details"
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
_LONGEST_REMINDERS = 60_000
# Reminders inside a result that carry instructions or a person's words, and so outlive their step.
_STANDING = re.compile(r"Contents of \S{0,300}\.md|Instructions from:|[Uu]ser sent (?:the following|a new) message")


def is_human(block: Block) -> bool:
    """Whether a person wrote any of this block."""
    return bool(human_words(block))


def human_words(block: Block) -> str:
    """A user's block, less what the client put before it."""
    if block.kind is not Kind.USER or passing_kind(block):
        return ""
    text, start = block.text, 0
    while (element := _ELEMENT.match(text, start)) and (end := text.find(f"</{element[1]}>", start)) >= 0:
        start = end + len(element[1]) + 3
    words = text[start:].strip()
    return "" if words.startswith(_OPENINGS) else words


def passing_kind(block: Block) -> str:
    """The kind of a notice that a later one of that kind replaces. Empty for anything else."""
    if len(block.text) > _LONGEST_PASSING or not (found := _PASSING.fullmatch(block.text.strip())):
        return ""
    could_be_typed = block.kind is Kind.USER and not block.text.lstrip().startswith("<")
    return "" if could_be_typed else found.lastgroup or ""


def reminders_start(text: str) -> int:
    """Where the reminders that a client appended to a result begin; its length if there are none."""
    start, earliest = len(text), max(0, len(text) - _LONGEST_REMINDERS)
    while text[max(0, start - 64) : start].rstrip().endswith(_CLOSE):
        if (opening := text.rfind(_OPEN, earliest, start)) < 0:
            break
        start = opening
    return start


def is_standing(reminders: str) -> bool:
    return bool(_STANDING.search(reminders))

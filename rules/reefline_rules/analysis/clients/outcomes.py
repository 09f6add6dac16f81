"""How a call ended, as far as the two ends of its result say."""

import re
from enum import StrEnum
from typing import NamedTuple

EDGE = 300  # characters at each end of a result, where clients write these things


class Outcome(StrEnum):
    """In order of precedence, for a call whose result has several parts."""

    REFUSED = "refused"
    INTERRUPTED = "interrupted"
    FAILED = "failed"
    NONE = ""


_REFUSED = re.compile(
    r"\s*(?:Error: )?(?:"
    r"The user doesn't want to (?:proceed|take)|Permission for this tool use was denied|User rejected tool"  # Claude
    r"|[\w ]{0,20} rejected by user"  # Codex
    r"|The user (?:rejected permission|dismissed this)"  # opencode
    r"|\[Operation Cancelled\] Reason: User (?:denied|did not allow)|Plan rejected\."  # Gemini CLI
    r'|The user (?:has )?(?:denied|declined|rejected)|\{"status": ?"denied"'  # Cline, Roo and others
    r")"
)
# The rest are sought in lower case, which is much quicker than ignoring case.
_OPENS_INTERRUPTED = re.compile(
    r"\s*(?:wall time.*\n)?(?:(?:command|tool execution) )?(?:aborted|interrupted|cancell?ed)(?: by user.*|\.?)$"
    r"|\s*\[(?:tool (?:execution|call) (?:was )?(?:interrupted|skipped|did not)|operation cancelled)",
    re.MULTILINE,
)
_INTERRUPTED = re.compile(r"\n(?:user aborted the command|\[request interrupted|command was (?:cancelled|aborted))")
_OPENS_FAILED = re.compile(
    r'\s*\{[^{}]*"status": ?"(?:failed|failure|error)"|status: "?failed'
    r"|\s{0,9}(?:<tool_use_error>|error\b|(?:script|edit|the tool execution) failed|file not found|enoent)"
)
_EXIT = r"(?:exit[ _]code|return_?code|(?:process|command) exited with code|exited with exit code)"
_FAILED = re.compile(rf"""[\n"<\[(]{_EXIT}\\?"?[:>]? ?-?[1-9]""")
# These clients give the code of every command that ends, so a result without one has not ended.
_ALWAYS_GIVEN = re.compile(r'process exited with code -?\d|"(?:exit_code|returncode)\\?": ?-?\d|<returncode>')
# Any of these is enough not to call a result a success. A false alarm costs only a fact.
_DOUBTS = (
    *("running", "background", "pending", "queued", "timeout", "time out", "timed out", "abort", "interrupt", "cancel"),
    *("killed", "terminated", "signal", "stopped", "reject", "denied", "declined", "blocked", "did not", "error:"),
    *("not run", "not executed", "not complete", "not found", "traceback", "^c"),
)
_COUNTED_FAULTS = re.compile(r"[1-9]\d* (?:failed|error)")
_PARTIAL = ("truncated", "<persisted-output>", "too large", "exceeds maximum", "more lines", "to continue")
_POINTER = re.compile(r"(?:file|content) (?:is |has )?(?:unchanged|not changed)|unchanged since")


def outcome_of(text: str, start: int, flagged: bool) -> Outcome:
    """`start` is where the text begins after any header, and `flagged` is the client's own mark of an error."""
    opening = text[start : start + EDGE]
    head, edges = opening.lower(), _edges(text, start).lower()
    if _REFUSED.match(opening):
        return Outcome.REFUSED
    if _OPENS_INTERRUPTED.match(head) or _INTERRUPTED.search(edges):
        return Outcome.INTERRUPTED
    if flagged or _OPENS_FAILED.match(head) or ("code" in edges and _FAILED.search(edges)):
        return Outcome.FAILED
    return Outcome.NONE


class Completeness(NamedTuple):
    doubtful: bool
    """Whether anything suggests that a call which did not fail did not finish well either."""
    gives_exit_code: bool
    partial: bool


def read_completeness(text: str, start: int) -> Completeness:
    as_written = _edges(text, start)
    edges = as_written.lower()
    counts_faults = (" failed" in edges or " error" in edges) and bool(_COUNTED_FAULTS.search(edges))
    return Completeness(
        "FAIL" in as_written or any(map(edges.__contains__, _DOUBTS)) or counts_faults,
        "code" in edges and bool(_ALWAYS_GIVEN.search(edges)),
        any(map(edges.__contains__, _PARTIAL)),
    )


def says_unchanged(text: str, start: int) -> bool:
    """Whether a read only points at an earlier one."""
    return len(text) <= 2 * EDGE and bool(_POINTER.search(text[start : start + EDGE].lower()))


def _edges(text: str, start: int) -> str:
    return f"\n{text[start : start + EDGE]}\n{text[:start]}\n{text[max(start, len(text) - EDGE) :]}"

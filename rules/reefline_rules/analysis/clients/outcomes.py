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
_INTERRUPTED = re.compile(
    r"\A\s*(?:Wall time.*\n)?(?:(?:command|tool execution) )?(?:aborted|interrupted|cancell?ed)(?: by user.*|\.?)$"
    r"|\A\s*\[(?:Tool (?:execution|call) (?:was )?(?:interrupted|skipped|did not)|Operation Cancelled)"
    r"|^(?:User aborted the command|\[Request interrupted|Command was (?:cancelled|aborted))",
    re.IGNORECASE | re.MULTILINE,
)
_EXIT = r"(?:exit[ _]code|return_?code|(?:process|command) exited with code|exited with exit code)"
_FAILED = re.compile(
    rf"""(?:^|["<\[(]){_EXIT}\\?"?[:>]? ?-?[1-9]"""
    r'|\A\s*\{[^{}]*"status": ?"(?:failed|failure|error)"|\Astatus: "?failed'
    r"|\A\s{0,9}(?:<tool_use_error>|error\b|(?:script|edit|the tool execution) failed|file not found|ENOENT)",
    re.IGNORECASE | re.MULTILINE,
)
# These clients give the code of every command that ends, so a result without one has not ended.
_ALWAYS_GIVEN = re.compile(r'Process exited with code -?\d|"(?:exit_code|returncode)\\?": ?-?\d|<returncode>')
# Any of these is enough not to call a result a success. A false alarm costs only a fact.
_DOUBTFUL = re.compile(
    r"(?i:running|background|pending|queued|timed? ?out|abort|interrupt|cancel|killed|terminated|signal|stopped"
    r"|reject|denied|declined|blocked|not (?:run|executed|complete|found)|did not|error:|[1-9]\d* (?:failed|errors?))"
    r"|FAIL|Traceback|\^C"
)
_PARTIAL = re.compile(r"truncated|<persisted-output>|too large|exceeds maximum|more lines|to continue", re.IGNORECASE)
_POINTER = re.compile(r"(?:file|content) (?:is |has )?(?:unchanged|not changed)|unchanged since", re.IGNORECASE)


class Ending(NamedTuple):
    outcome: Outcome = Outcome.NONE
    doubtful: bool = False
    """Whether anything suggests that the call did not finish well."""
    gives_exit_code: bool = False
    partial: bool = False
    says_unchanged: bool = False


def read_ending(text: str, start: int, flagged: bool) -> Ending:
    """`start` is where the text begins after any header, and `flagged` is the client's own mark of an error."""
    head = text[start : start + EDGE]
    edges = f"{head}\n{text[:start]}\n{text[max(start, len(text) - EDGE) :]}"
    if _REFUSED.match(head):
        outcome = Outcome.REFUSED
    elif _INTERRUPTED.search(edges):
        outcome = Outcome.INTERRUPTED
    else:
        outcome = Outcome.FAILED if flagged or _FAILED.search(edges) else Outcome.NONE
    return Ending(
        outcome,
        bool(outcome or _DOUBTFUL.search(edges)),
        bool(_ALWAYS_GIVEN.search(edges)),
        bool(_PARTIAL.search(edges)),
        len(text) <= 2 * EDGE and bool(_POINTER.search(head)),
    )

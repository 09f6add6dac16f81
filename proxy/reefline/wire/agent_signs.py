"""What a request shows of the agent that sent it, and where each known agent compacts its history by itself."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from hashlib import sha256

from reefline.wire.body import RequestBody
from reefline.wire.messages import WireMessage
from reefline_rules.conversation import Kind, Role

_SESSION_HEADERS = ("x-claude-code-session-id", "thread-id", "session-id", "x-session-id")
_SUBAGENT_HEADERS = ("x-claude-code-agent-id", "x-parent-session-id", "x-openai-subagent")
_CODEX_TURN = "x-codex-turn-metadata"
_FOLDER = re.compile(
    r"(?:(?:Primary w|W)orking directory:|working in the directory:|Workspace Directories:\*\*(?:\s|\\n)*-|<cwd>)"
    r'(?:\s|\\n){0,4}((?:/|[A-Za-z]:\\)(?:(?!\\n)[^\n<"]){1,500})'
)
_READ = 600  # characters at the start of a text, where an instruction to compact shows
_LEAST_CATALOGUED = 100_000  # a smaller window is a local model's, which clients know no limits for


def _claude_window(model: str, betas: Sequence[str], window: int | None) -> int:
    older = re.search(r"claude-(3|\w+-4)", model) and not any(beta.startswith("context-1m") for beta in betas)
    return 200_000 if older else 1_000_000


def _catalogued_window(model: str, betas: Sequence[str], window: int | None) -> int | None:
    return window if window and window >= _LEAST_CATALOGUED else None


@dataclass(frozen=True)
class Agent:
    name: str
    user_agent: str
    """How its User-Agent or `originator` header starts, in lower case."""
    assumed_window: Callable[[str, Sequence[str], int | None], int | None]
    """From the model, the betas and the real window."""
    compacts_at: Callable[[int], float]
    """From the window that it assumes."""
    asks_to_compact: str
    """How the system text or the last user text of its compaction request starts."""
    resumes_with: str
    """Words in the opening turn after a compaction."""
    typed_compaction: str = ""
    """What shows in that turn or its headers if a person asked for the compaction. Empty if nothing does."""
    compacts_on_refusal: bool = False
    needs_free: int = 0
    """It compacts this far below its window at the latest, whatever the user sets."""


AGENTS = (
    Agent(
        "claude-code",
        "claude-cli/",
        _claude_window,
        lambda window: min(window - 33_000, 360_000),
        r"CRITICAL: Respond with TEXT ONLY|Your task is to create a detailed summary",
        "This session is being continued from a previous conversation",
        typed_compaction="<command-name>/compact",
        compacts_on_refusal=True,
        needs_free=33_000,
    ),
    Agent(
        "codex",
        "codex",
        lambda *_: 272_000,
        lambda window: window - 32_000,
        "You are performing a CONTEXT CHECKPOINT COMPACTION",
        "Another language model started to solve this problem",
        typed_compaction='"manual"',
    ),
    Agent(
        "opencode",
        "opencode/",
        _catalogued_window,
        lambda window: window - 35_000,
        "You are a context summarization agent",
        "What did we do so far?",
        compacts_on_refusal=True,
    ),
    Agent(
        "gemini-cli",
        "geminicli",
        lambda *_: 1_048_576,
        lambda window: window / 2,
        "You are a specialized system component responsible for distilling chat history",
        "<state_snapshot>",
    ),
    Agent(
        "qwen-code",
        "qwencode/",
        lambda *known: _catalogued_window(*known) or 200_000,
        lambda window: min(0.85 * window, window - 33_000),
        "You are the component that summarizes a conversation",
        "<compaction-transcript-hint>",
    ),
    Agent(
        "pi",
        "pi/",
        lambda *known: _catalogued_window(*known) or 128_000,
        lambda window: window - 16_384,
        "You are a context summarization assistant",
        "The conversation history before this point was compacted",
        compacts_on_refusal=True,
    ),
)


def agent_of(headers: Mapping[str, str]) -> Agent | None:
    if "x-claude-code-session-id" in headers:
        return AGENTS[0]
    return _named(headers.get("User-Agent", "")[:40]) or _named(headers.get("originator", "")[:40])


@lru_cache(maxsize=64)
def _named(name: str) -> Agent | None:
    return next((agent for agent in AGENTS if name.lower().startswith(agent.user_agent)), None)


def compaction_point(
    agent: Agent | None, setting: float | None, model: str, betas: Sequence[str], window: int | None
) -> int | None:
    """The size at which the client compacts. The setting, in tokens or as a ratio of its window, outranks the table."""
    assumed = agent.assumed_window(model, betas, window) if agent else window
    if not setting:
        return int(agent.compacts_at(assumed)) if agent and assumed else None
    point = setting if setting > 1 else assumed and setting * assumed
    if point and assumed and agent and agent.needs_free:
        point = min(point, assumed - agent.needs_free)
    return int(point) if point else None


def session_of(headers: Mapping[str, str]) -> str:
    return next((headers[name] for name in _SESSION_HEADERS if name in headers), "")


def thread_of(headers: Mapping[str, str]) -> str:
    """Tells a session's main agent and its sub-agents apart."""
    return "\0".join([headers.get(name, "") for name in (*_SESSION_HEADERS, _SUBAGENT_HEADERS[0])])


def conversation_of(opening: bytes, model: str, headers: Mapping[str, str]) -> str:
    """A label for the journal. Side calls share a client's session id, so the opening turn is part of it."""
    return sha256(opening + f"{model}\0{thread_of(headers)}".encode(errors="replace")).hexdigest()[:12]


def is_subagent(headers: Mapping[str, str]) -> bool:
    return any(name in headers for name in _SUBAGENT_HEADERS)


def project_of(body: RequestBody) -> str:
    """The name of the folder that the client says it works in."""
    texts = _texts([*body.system(), *body.entries[: body.first_model_index()]])
    path = next((found[1] for text in texts if (found := _FOLDER.search(text))), "")
    return re.split(r"[/\\]", path.strip().rstrip("/\\"))[-1][:80]


def asks_to_compact(agent: Agent, body: RequestBody, headers: Mapping[str, str]) -> bool:
    if '"compaction"' in headers.get(_CODEX_TURN, ""):
        return True
    texts = _texts([*body.system(), body.entries[0], *body.entries[-2:]])
    return any(re.search(agent.asks_to_compact, text[:_READ]) for text in texts)


def is_in_mid_turn(body: RequestBody) -> bool:
    """Whether results wait for the model. Nobody can type a command to compact at such a moment."""
    newest = body.entries[body.last_model_end() :]
    return any(block.kind is Kind.RESULT for entry in newest for block in entry.message.blocks)


def has_resumed(agent: Agent, body: RequestBody) -> bool:
    return any(agent.resumes_with in text for text in _texts(body.entries[: body.first_model_index()]))


def shows_typed_compaction(agent: Agent, body: RequestBody, headers: Mapping[str, str]) -> bool:
    texts = [headers.get(_CODEX_TURN, ""), *_texts(body.entries if has_resumed(agent, body) else ())]
    return bool(agent.typed_compaction) and any(agent.typed_compaction in text for text in texts)


def _texts(entries: Iterable[WireMessage]) -> list[str]:
    messages = (entry.message for entry in entries if entry.message.role is not Role.MODEL)
    return [block.text for message in messages for block in message.blocks if block.kind in (Kind.USER, Kind.SYSTEM)]

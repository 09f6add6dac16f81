"""A provider on loopback that speaks every dialect, enforces what real ones do, and bills through a cache."""

import json
import math
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from aiohttp import web

from reefline.testing.standin import checks, replies, streams
from reefline.testing.standin.forms import FORMS
from reefline.testing.standin.reading import Json, Part, read
from reefline.testing.standin.script import Turn

_ENDPOINTS = [
    (re.compile(pattern), dialect)
    for pattern, dialect in (
        (r"/messages(?P<count>/count_tokens)?$", "anthropic"),
        (r"/chat/completions$", "chat"),
        (r"/responses(?P<count>/input_tokens)?$", "responses"),
        (
            r"/models/(?P<model>.+):(generateContent|(?P<stream>streamGenerateContent)|(?P<count>countTokens))$",
            "gemini",
        ),
        (r"/models/((?P<count>count-tokens)|(?P<model>.+)):(streamR|r)awPredict$", "anthropic"),
        (r"(?P<bedrock>/model/)(?P<model>.+)/invoke(?P<stream>-with-response-stream)?$", "anthropic"),
        (r"(?P<bedrock>/model/)(?P<model>.+)/converse(?P<stream>-stream)?$", "converse"),
        (r"/api/chat$", "ollama"),
    )
]
_OUTPUT_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens", "maxTokens")
_CHECKS = {
    "anthropic": (checks.pairing, checks.alternation, checks.modified_thinking),
    "converse": (checks.pairing, checks.alternation, checks.modified_thinking),
    "ollama": (checks.pairing, checks.alternation),
    "chat": (checks.pairing, checks.alternation),
    "responses": (checks.pairing, checks.reasoning_adjacency),
    "gemini": (checks.pairing, checks.alternation, checks.thought_signatures),
}
_BINDING_BETA = "thinking-binding-controls-2026-08-01"
_MEDIA_TOKENS = 1000
_PART_TOKENS = 3
_THOUGHT = "I should take the next step."


@dataclass
class Received:
    """A request, and what the provider made of it."""

    method: str
    path: str  # with its query
    headers: Mapping[str, str] = field(repr=False)
    body: bytes = field(repr=False)  # decompressed
    dialect: str = ""  # empty for any other endpoint
    bedrock: bool = False
    counting: bool = False
    streamed: bool = False
    model: str = ""
    json: Json = field(default_factory=dict, repr=False)
    parts: list[Part] = field(default_factory=list, repr=False)
    tokens: int = 0
    cached: int = 0
    dropped: int = 0  # thinking blocks
    truncated: bool = False  # in silence, as Ollama does
    refusal: str = ""  # the message of the provider's error, if any

    @property
    def text(self) -> str:
        """Everything that the model would read."""
        return "\n".join(part.text for part in self.parts if part.kind != "media")


class _Refused(Exception):
    def __init__(self, message: str, status: int = 400, overflow: bool = False) -> None:
        self.message, self.status, self.overflow = message, status, overflow


@dataclass
class Provider:
    """Use as `async with Provider(window=32_000) as provider`. Its fields may be changed while it runs."""

    window: int | None = None
    wording: Literal["figures", "bare", "stream"] = "figures"
    """How it refuses for size. "stream" is bare, and comes inside a 200 if the request was for a stream."""
    reserves: bool = False
    """Count the requested output against the window."""
    max_bytes: int | None = None
    scale: float = 0.3
    """Tokens a byte."""
    thinking: bool = True
    """Replies hold signed thinking, where the dialect has it."""
    binding_control: bool = True
    """Accept Anthropic's `thinking.block_binding`."""
    strict: bool = True
    """Refuse a history that real providers would."""
    script: Iterable[Turn] | Callable[[Received], Turn] = ()
    """What the model says: one turn for each accepted request, and then "Done."."""
    hook: Callable[[Received, web.Request], Awaitable[web.StreamResponse | None]] | None = None
    """Sees each request first, and may answer it."""
    pages: dict[str, Any] = field(default_factory=dict)
    """JSON for GET requests, by path."""
    keep: bool = True
    requests: list[Received] = field(default_factory=list)
    """What was received, if `keep` is set. GET requests are in `gets`."""
    gets: list[Received] = field(default_factory=list)
    url: str = ""
    accepted: int = 0
    overflows: int = 0
    invalid: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0

    async def __aenter__(self) -> Self:
        self._cache: set[str] = set()
        self._turns = iter(() if callable(self.script) else self.script)
        app = web.Application(client_max_size=1 << 30)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()

    def count(self, parts: Iterable[Part]) -> int:
        return sum(
            _MEDIA_TOKENS
            if part.kind == "media"
            else _PART_TOKENS + math.ceil(len(part.text.encode(errors="replace")) * self.scale)
            for part in parts
            if part.kind != "thinking"
        )

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        got = Received(request.method, request.raw_path, request.headers, await request.read())
        if self.keep:
            (self.gets if got.method == "GET" else self.requests).append(got)
        readable = self._read(got, request.path)
        if self.hook and (response := await self.hook(got, request)) is not None:
            return response
        if got.method == "GET" and request.path in self.pages:
            return web.json_response(self.pages[request.path])
        if not got.dialect:
            return web.json_response(replies.error("chat", 404, "There is no such endpoint."), status=404)
        try:
            if not readable:
                raise _Refused("The body is not a valid request.")
            extra = self._check(got)
            if got.counting:
                return web.json_response({"totalTokens" if got.dialect == "gemini" else "input_tokens": got.tokens})
            self._check_size(got)
            whole, events = self._answer(got, self._next_turn(got), extra, self._bill(got))
        except _Refused as refusal:
            got.refusal = refusal.message
            self.overflows += refusal.overflow
            self.invalid += not refusal.overflow
            if not (refusal.overflow and refusal.status == 400 and got.streamed and self.wording == "stream"):
                error = replies.error(
                    got.dialect, refusal.status, refusal.message, refusal.overflow and refusal.status == 400
                )
                if got.bedrock:
                    error = {"message": refusal.message, "__type": "ValidationException"}
                return web.json_response(error, status=refusal.status)
            whole, events = self._answer(got, Turn("."), {}, 0)
            events = replies.failed_stream(got.dialect, events, refusal.message)
        if not got.streamed:
            return web.json_response(whole)
        stream = web.StreamResponse(headers={"content-type": streams.content_type(got.dialect, got.bedrock)})
        await stream.prepare(request)
        for frame in streams.framed(got.dialect, events, got.bedrock):
            await stream.write(frame)
        return stream

    def _read(self, got: Received, path: str) -> bool:
        for pattern, dialect in _ENDPOINTS:
            if got.method == "POST" and (match := pattern.search(path)):
                named = match.groupdict()
                got.dialect, got.counting, got.bedrock = dialect, bool(named.get("count")), "bedrock" in named
                try:
                    got.json = json.loads(got.body)
                    got.parts = read(dialect, got.json.get("generateContentRequest", got.json))
                    got.tokens = self.count(got.parts)
                except (ValueError, LookupError, TypeError, AttributeError):
                    return False
                got.model = named.get("model") or got.json.get("model", "")
                got.streamed = bool(named.get("stream") or got.json.get("stream", dialect == "ollama"))
        return True

    def _check(self, got: Received) -> Json:
        """Refuse what is malformed. Give the fields that the request's options add to the reply."""
        for check in _CHECKS[got.dialect] if self.strict else ():
            if problem := check(got.parts):
                raise _Refused(problem)
        if got.dialect not in ("anthropic", "converse"):
            return got.json.get("stream_options") or {}
        fields = got.json.get("additionalModelRequestFields", got.json)
        control = (fields.get("thinking") or {}).get("block_binding")
        betas = fields.get("anthropic_beta", ()) if got.bedrock else got.headers.get("anthropic-beta", "")
        beta = self.binding_control and _BINDING_BETA in betas
        if control is not None and not (beta and fields["thinking"].get("type") != "disabled"):
            raise _Refused("thinking.adaptive.block_binding: Extra inputs are not permitted")
        unbound = list(checks.unbound_thinking(got.parts)) if self.strict else []
        paths = [f"messages.{part.message}.content.0" for part in unbound]
        if unbound and (control or {}).get("prefix_mismatch_behavior") != "drop_block":
            raise _Refused(f"{paths[0]}: {checks.UNBOUND}")
        gone = set(unbound)
        got.parts, got.dropped = [part for part in got.parts if part not in gone], len(unbound)
        dropped = [{"type": "thinking_dropped", "path": path, "reason": "prefix_binding_mismatch"} for path in paths]
        return {"input_transformations": dropped} if beta else {}

    def _check_size(self, got: Received) -> None:
        if self.max_bytes and len(got.body) > self.max_bytes:
            raise _Refused("The request is larger than this server accepts.", 413, overflow=True)
        limits = got.json.get("generationConfig") or got.json.get("inferenceConfig") or got.json
        output = next((limits[name] for name in _OUTPUT_FIELDS if limits.get(name)), 0) if self.reserves else 0
        window = (got.json.get("options") or {}).get("num_ctx") or self.window
        if window and got.tokens > window and got.dialect == "ollama" and got.json.get("truncate") is not False:
            got.tokens, got.truncated = window // 2, True
        elif window and got.tokens + output > window:
            voice = replies.VOICES[got.dialect]
            with_figures = replies.WITH_RESERVATION if output else voice.with_figures
            wording = with_figures if self.wording == "figures" else voice.without_figures
            figures = {"window": window, "input": got.tokens, "output": output, "total": got.tokens + output}
            raise _Refused(wording.format(**figures), overflow=True)

    def _bill(self, got: Received) -> int:
        """Read the cache, then write it after the system text and at the end. Give the tokens written."""
        self.accepted += 1
        self.input_tokens += got.tokens
        if got.dialect == "anthropic" and b'"cache_control"' not in got.body:
            return 0
        hashes = checks.prefixes(got.parts)
        held = next((at for at in reversed(range(len(hashes))) if hashes[at] in self._cache), 0)
        self._cache |= {hashes[sum(part.role in ("tools", "system") for part in got.parts)], hashes[-1]}
        got.cached = self.count(got.parts[:held])
        self.cached_tokens += got.cached
        return got.tokens - got.cached

    def _next_turn(self, got: Received) -> Turn:
        return self.script(got) if callable(self.script) else next(self._turns, Turn("Done."))

    def _answer(self, got: Received, turn: Turn, extra: Json, written: int) -> tuple[Json, list[Json]]:
        tag = f"{self.accepted:06}"
        thinking: Json | None = None
        if self.thinking and got.dialect == "anthropic":
            thinking = {"type": "thinking", "thinking": _THOUGHT, "signature": checks.sign(got.parts, _THOUGHT)}
        elif self.thinking and got.dialect == "converse":
            signed = {"text": _THOUGHT, "signature": checks.sign(got.parts, _THOUGHT)}
            thinking = {"reasoningContent": {"reasoningText": signed}}
        elif self.thinking and got.dialect == "responses":
            id = f"rs_{tag}"
            thinking = {"type": "reasoning", "id": id, "summary": [], "encrypted_content": checks.encrypted(id)}
        said = FORMS[got.dialect].said(turn, tag, thinking)
        output = self.count([Part("model", "text", turn.prose + "".join(str(call[:2]) for call in turn.calls))])
        answer = replies.Answer(tag, got.model, said, bool(turn.calls), got.tokens, got.cached, written, output, extra)
        return replies.VOICES[got.dialect].reply(answer)

"""The replies that Reefline gives by itself, each in the client's own dialect."""

from multidict import CIMultiDict

from reefline.formats.record import Record
from reefline.journal.explain import facts
from reefline.transport.types import Answer, Head, Request
from reefline.wire.body import RequestBody
from reefline.wire.dialects import DIALECTS, Dialect, endpoint_of
from reefline.wire.json_spans import dumps

_ROUTE_DIALECTS = {"anthropic": "anthropic", "gemini": "gemini"}


def dialect_for(request: Request) -> Dialect:
    if endpoint := endpoint_of(request.path):
        return endpoint.dialect
    name = "anthropic" if "anthropic-version" in request.headers else _ROUTE_DIALECTS.get(request.route.name, "chat")
    return DIALECTS[name]


def error(dialect: Dialect, status: int, message: str) -> Answer:
    return _answer(status, "application/json", dumps(dialect.error(status, f"Reefline: {message}")))


def refusal(record: Record, body: RequestBody, provider_said: str) -> Answer:
    """Opens with the words on which clients start their own compaction."""
    dialect, unit = body.dialect, record.reason.partition(": ")[2]
    limit = record.usable if record.usable and record.usable < record.tokens_out else record.tokens_out - 1
    sentences = [
        "The request is too large, so the prompt is too long."
        if unit
        else dialect.overflow_wording.format(tokens=record.tokens_out, limit=limit),
        "Reefline has nothing more to cut.",
        *(f"{heading}: {text}." for heading, text in facts(record)),
        *([f"The provider said: {provider_said[:500]}"] if provider_said else []),
        f"(`reefline explain {record.id}`)",
    ]
    message, status = " ".join(sentences), 413 if unit == "bytes" else 400
    if body.value("stream") is True and (events := dialect.overflow_events(message)):
        return _answer(200, "text/event-stream", events)
    return _answer(status, "application/json", dumps(dialect.error(status, message, overflow=True)))


def _answer(status: int, content_type: str, body: bytes) -> Answer:
    return Head(status, CIMultiDict({"Content-Type": content_type, "Content-Length": str(len(body))})), body

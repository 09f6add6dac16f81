"""Describes one request, in words that refusals, `reefline explain` and the dashboard share."""

from reefline.formats.record import Record
from reefline.store.counters import SHORTENED, is_error, is_held, was_refused

SHARES = {
    "system": "system text",
    "tools": "tool definitions",
    "user": "user turns",
    "pinned": "pinned results",
    "other": "the rest",
}
_OUTCOMES = {
    "passed": "forwarded as it came, since it is not a history that Reefline can edit",
    "untouched": "forwarded byte for byte",
    "planned": "shortened in the same way as the request before it",
    "relieved": "shortened by a new plan",
    "declined": "over the trigger, but no new plan was made",
    "refused": "refused as too long",
    "failed": "forwarded under its last plan or unchanged, after a failure in Reefline",
}
_ERRORS = {
    401: "the provider did not accept the key",
    402: "the provider asks for payment",
    403: "the provider forbade it",
    404: "the provider has no such model or path",
    413: "the provider found it too large",
    429: "the provider's rate limit or quota was reached",
    499: "the client left before the reply ended",
    502: "the provider could not be reached, or its gateway failed",
    503: "the provider is unavailable",
    504: "the provider did not answer in time",
    529: "the provider is overloaded",
}
_TURNED_AWAY = ("over-limit", "websocket", "no-upstream", "bad-path", "bad-upload")
_TOO_MUCH = {"images": "more images or documents", "messages": "more messages", "string": "a longer single text"}
_ASKED_FOR = {"usage": "the server's token count", "no-truncation": "a refusal in place of silent truncation"}
_TRIGGERS = {
    "window": "a share of the window",
    "setting": "from the trigger setting",
    "client": "below where {agent} compacts by itself{point}",
    "client-seen": "below where {agent} was seen to compact{point}",
}


def outcome(record: Record) -> str:
    """What Reefline did with the request."""
    if is_turned_away(record):
        return "not forwarded"
    if record.shadow and record.outcome in (*SHORTENED, "refused") and not is_held(record):
        return f"forwarded as it came, in shadow mode; it would have been {_OUTCOMES[record.outcome]}"
    return _OUTCOMES[record.outcome]


def error(record: Record) -> str:
    """Why the client got no good reply, or nothing if it did."""
    if not (is_error(record) or was_refused(record)):
        return ""
    if is_turned_away(record) or (was_refused(record) and not record.shadow):
        return cause(record)
    if was_refused(record):
        return "The provider refused it as too long"
    why = _ERRORS.get(record.status, "the provider rejected it" if record.status < 500 else "the provider failed")
    return why[0].upper() + why[1:]


def cause(record: Record) -> str:
    """Why a request was refused: one sentence, without its full stop, that names at most one limit."""
    detail = record.reason.partition(":")[2].strip()
    if is_turned_away(record):
        return f"Reefline turned the request away: {detail}"
    if is_held(record):
        return "The provider found the conversation too long, and it holds the history, so Reefline cannot shorten it"
    if detail == "bytes":
        return f"After every cut the request has {record.bytes_out:,} bytes, which is more than the provider takes"
    if detail in _TOO_MUCH:
        return f"After every cut the request has {_TOO_MUCH[detail]} than the provider takes"
    size = f"After every cut the request has {record.tokens_out:,} tokens"
    if not (record.usable and record.window and record.usable < record.tokens_out):
        return f"{size}, which the provider still refuses as too long"
    return f"{size}, and the limit is {record.usable:,}: {_window(record, 'the window of ', ' less')}"


def trigger(record: Record) -> str:
    """The size at which a relief starts, and the limit that set it."""
    point = f" ({record.compacts_at:,})" if record.compacts_at else ""
    why = _TRIGGERS.get(record.trigger_source, "").format(agent=record.agent or "the client", point=point)
    return f"{record.trigger:,} tokens{', ' if why else ''}{why}" if record.trigger else ""


def events(record: Record) -> list[tuple[str, str]]:
    """What was out of the ordinary, as headings and their text."""
    found = {
        "Compaction": record.client_compacted and "The client compacted its history by itself with this request",
        "Fault": record.fault and f"Reefline failed in {record.fault}",
        "Output limit": record.output_lowered_to
        and f"Lowered to {record.output_lowered_to:,} tokens, since the request's own left no room",
        "Truncated": record.truncated and "The server's count shows that it cut the prompt without saying so",
    }
    return [(heading, text) for heading, text in found.items() if isinstance(text, str) and text]


def warnings(record: Record) -> list[str]:
    """A diagnosed refusal was never sent, so warnings about its cuts would only distract from its cause."""
    return [] if record.outcome == "refused" and record.diagnosis else record.warnings


def facts(record: Record) -> list[tuple[str, str]]:
    """The request's sizes, as headings and their text. A refusal's open with its cause."""
    received = ("Received", f"{record.tokens_in:,} tokens, {record.bytes_in:,} bytes")
    if is_turned_away(record) or (record.outcome == "refused" and is_held(record)):
        lines = [("Cause", cause(record)), ("Received", f"{record.bytes_in:,} bytes")]
    elif record.outcome == "refused":
        lines = [("Cause", cause(record)), received]
    else:
        sent = f"{record.tokens_out:,} tokens" + ("" if record.shadow else f", {record.bytes_out:,} bytes")
        window = _window(record, "", ",") if record.window else "unknown"
        lines = [("Window", window), received, ("After cuts" if record.shadow else "Forwarded", sent)]
    if record.outcome != "refused":
        lines.append(("Asked for", ", and ".join(_ASKED_FOR.get(name, name) for name in record.asked_for)))
    if diagnosis := record.diagnosis:
        sizes = {label: size for name, label in SHARES.items() if (size := getattr(diagnosis, name))}
        whole = sum(sizes.values())
        lines.append(("Shares", ", ".join(f"{label} {size:,} ({size / whole:.0%})" for label, size in sizes.items())))
        lines.append(("Largest", ", ".join(f"{item.name} ({item.tokens:,})" for item in diagnosis.largest)))
    lines.append(("Steps", "; ".join(f"{s.name} saved {s.saved:,} ({s.stopped})" for s in record.steps)))
    lines.append(("Fix", diagnosis.fix if diagnosis else ""))
    return [(heading, text) for heading, text in lines if text]


def _window(record: Record, before: str, joint: str) -> str:
    reserved = f"{joint} {record.reserved:,} reserved for output" if record.reserved else ""
    return f"{before}{record.window:,} tokens ({record.window_source}){reserved}"


def is_turned_away(record: Record) -> bool:
    """Whether Reefline answered with an error of its own, without reading the history."""
    return record.status >= 400 and record.reason.partition(": ")[0] in _TURNED_AWAY and ": " in record.reason

"""A text as each provider streams it, a few characters at a time, and the way back."""

import base64
import json

from botocore.eventstream import EventStreamBuffer

from reefline.wire.framing import aws_frame

SSE, LINES, FRAMES = "text/event-stream", "application/x-ndjson", "application/vnd.amazon.eventstream"
EVENTS = {
    "anthropic": (SSE, lambda s: {"type": "content_block_delta", "index": 1, "delta": {"partial_json": s}}),
    "chat": (SSE, lambda s: {"choices": [{"delta": {"tool_calls": [{"index": 0, "function": {"arguments": s}}]}}]}),
    "responses": (SSE, lambda s: {"type": "response.output_text.delta", "output_index": 0, "delta": s}),
    "gemini": (SSE, lambda s: {"candidates": [{"content": {"parts": [{"text": s}]}}]}),
    "ollama": (LINES, lambda s: {"message": {"content": s}, "done": False}),
    "converse": (FRAMES, lambda s: {"contentBlockIndex": 0, "delta": {"toolUse": {"input": s}}}),
    "bedrock": (FRAMES, lambda s: {"type": "content_block_delta", "index": 0, "delta": {"text": s}}),
}


def streamed(form, text, size=5):
    """The body and its content type."""
    content_type, event = EVENTS[form]
    events = [json.dumps(event(text[at : at + size])).encode() for at in range(0, len(text), size)]
    if form == "bedrock":
        events = [json.dumps({"bytes": base64.b64encode(each).decode()}).encode() for each in events]
    kind = b"chunk" if form == "bedrock" else b"contentBlockDelta"
    wrap = {
        SSE: lambda each: b"data: %s\r\n\r\n" % each,
        LINES: lambda each: each + b"\n",
        FRAMES: lambda each: aws_frame(b"\x0b:event-type\x07" + len(kind).to_bytes(2) + kind, each),
    }[content_type]
    return b"".join(map(wrap, events)), content_type


def joined(form, body):
    if EVENTS[form][0] == FRAMES:
        (frames := EventStreamBuffer()).add_data(body)
        events = [json.loads(frame.payload) for frame in frames]
        events = [json.loads(base64.b64decode(each["bytes"])) if "bytes" in each else each for each in events]
    else:
        events = [json.loads(line.removeprefix(b"data: ")) for line in body.splitlines() if line]
    return "".join(_at(EVENTS[form][1](None), event) for event in events)


def _at(template, event):
    """What the event has where the template has None."""
    if template is None:
        return event
    keys = template if isinstance(template, dict) else range(len(template)) if isinstance(template, list) else ()
    return "".join(_at(template[key], event[key]) for key in keys)

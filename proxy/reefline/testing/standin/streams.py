"""How each provider frames the events of a stream, and how a client reads them back."""

import base64
import json
import struct
import zlib
from collections.abc import Iterator

from reefline.testing.standin.reading import Json

AWS_STREAM = "application/vnd.amazon.eventstream"


def content_type(dialect: str, bedrock: bool) -> str:
    return AWS_STREAM if bedrock else "application/x-ndjson" if dialect == "ollama" else "text/event-stream"


def framed(dialect: str, events: list[Json], bedrock: bool = False) -> Iterator[bytes]:
    end = "\r\n\r\n" if dialect == "gemini" else "\n\n"
    for event in events:
        if bedrock:
            yield _aws_frame(dialect, event)
        elif dialect == "ollama":
            yield f"{json.dumps(event)}\n".encode()
        else:
            name = f"event: {event['type']}\n" if "type" in event else ""
            yield f"{name}data: {json.dumps(event)}{end}".encode()
    if dialect == "chat":
        yield b"data: [DONE]\n\n"


def events_in(content_type: str, body: bytes) -> list[Json]:
    """The events of a stream, or a plain reply as the only one."""
    if content_type == AWS_STREAM:
        return list(_aws_events(body))
    if "event-stream" in content_type:
        return [json.loads(line[5:]) for line in body.splitlines() if line.startswith(b"data: {")]
    return [json.loads(line) for line in (body.splitlines() if "ndjson" in content_type else [body])]


def _aws_frame(dialect: str, event: Json) -> bytes:
    if "error" in event:
        sort, name, payload = "exception", "validationException", {"message": event["error"]["message"]}
    elif dialect == "converse":
        sort, [(name, payload)] = "event", event.items()
    else:
        sort, name, payload = "event", "chunk", {"bytes": base64.b64encode(json.dumps(event).encode()).decode()}
    fields = {f":{sort}-type": name, ":content-type": "application/json", ":message-type": sort}
    headers = b"".join(b"%c%s\7\0%c%s" % (len(k), k.encode(), len(v), v.encode()) for k, v in fields.items())
    data = json.dumps(payload).encode()
    frame = struct.pack(">II", 16 + len(headers) + len(data), len(headers))
    frame += struct.pack(">I", zlib.crc32(frame)) + headers + data
    return frame + struct.pack(">I", zlib.crc32(frame))


def _aws_events(body: bytes) -> Iterator[Json]:
    """Reads only the frames that `framed` writes, whose first header is the event's name."""
    while body:
        length, headers = struct.unpack_from(">II", body)
        at = 12 + body[12] + 3
        name, payload = body[at + 1 : at + 1 + body[at]].decode(), json.loads(body[12 + headers : length - 4])
        if name == "chunk":
            yield json.loads(base64.b64decode(payload["bytes"]))
        else:
            yield {"error" if name.endswith("Exception") else name: payload}
        body = body[length:]

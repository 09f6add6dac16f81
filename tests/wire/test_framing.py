import base64
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from multidict import CIMultiDict

from reefline.transport.types import Head
from reefline.wire.dialects import DIALECTS
from reefline.wire.framing import AwsEventStream, ServerSentEvents, aws_frame, framing_of, sse_frames
from reefline.wire.json_spans import Unreadable
from reefline.wire.reply_reader import ReplyReader

LINES = st.lists(st.text(' ab:}"é', min_size=1).map(str.encode), min_size=1, max_size=3)
SSE = Head(200, CIMultiDict({"Content-Type": "text/event-stream"}))


def chunks(data, size):
    return [data[at : at + size] for at in range(0, len(data), size)]


@given(st.lists(LINES, max_size=5), st.sampled_from([b"\n", b"\r\n", b"\r"]), st.integers(1, 40), st.booleans())
def test_events_are_the_same_however_the_stream_is_cut(events, newline, size, unfinished):
    lines = [line for event in events for line in (b": ping", b"event: e", *(b"data: " + e for e in event), b"")]
    stream, splitter = b"".join(line + newline for line in lines[: -1 if unfinished else None]), ServerSentEvents()
    found = [event for chunk in [*chunks(stream, size), b""] for event in splitter.events(chunk)]
    assert found == [b"\n".join(event) for event in events]
    assert b"".join(sse_frames(stream)) == stream


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_an_event_may_be_spread_over_several_data_lines(newline):
    def read(*events):
        reader = ReplyReader(DIALECTS["chat"], SSE)
        for event in events:
            lines = json.dumps(event, indent=1).splitlines()
            reader.feed(("".join(f"data: {line}{newline}" for line in lines) + newline).encode())
        return reader

    said = {"choices": [{"delta": {"content": "Hello"}}]}
    assert read(said, {"choices": [], "usage": {"prompt_tokens": 70}}).figures()[0].input == 70
    assert read({"error": {"message": "Prompt too long: 9000 tokens > 8192 maximum"}}).overflow().window == 8192


@given(st.integers(1, 80))
def test_content_is_not_held_where_a_server_leaves_out_the_blank_lines(size):
    events = [{"choices": [{"delta": {"content": "So"}}]}] * 3 + [{"choices": [], "usage": {"prompt_tokens": 70}}]
    stream, reader = "".join(f"data: {json.dumps(event)}\n" for event in events), ReplyReader(DIALECTS["chat"], SSE)
    for piece in chunks(stream.encode() + b"data: [DONE]\n", size):
        reader.feed(piece)
    assert not reader.undecided and reader.figures()[0].input == 70


def test_an_error_with_no_framing_is_read_though_a_stream_was_announced():
    reader = ReplyReader(DIALECTS["chat"], SSE)
    reader.feed(b'{"error": {"message": "The prompt is too long."}}')
    reader.end()
    assert reader.overflow()


def aws(kind, payload, message_type="event"):
    fields = {":message-type": message_type, f":{message_type}-type": kind}
    headers = b"".join(b"%c%s\7\0%c%s" % (len(k), k.encode(), len(v), v.encode()) for k, v in fields.items())
    return aws_frame(headers, payload)


def chunk(event):
    return aws("chunk", json.dumps({"bytes": base64.b64encode(event).decode(), "p": "abc"}).encode())


STREAMS = {
    "text/event-stream": lambda events: b"".join(b"event: e\r\ndata: %s\r\n\r\n" % event for event in events),
    "application/x-ndjson": lambda events: b"".join(event + b"\n" for event in events),
    "application/vnd.amazon.eventstream": lambda events: b"".join(map(chunk, events)),
}


@pytest.mark.parametrize("content_type", STREAMS)
@given(st.lists(st.sampled_from([b'{"a": "key"}', b'{"b": 1}']), max_size=5), st.integers(1, 200))
def test_each_framing_reads_and_rewrites_its_events(content_type, events, size):
    framing, stream = framing_of(content_type), STREAMS[content_type](events)
    assert [event for piece in [*chunks(stream, size), b""] for event in framing.events(piece)] == events
    assert framing.rewrite(stream, lambda event: event) == stream
    masked = framing.rewrite(stream, lambda event: event.replace(b"key", b"[masked]"))
    assert list(framing.events(masked)) == [event.replace(b"key", b"[masked]") for event in events]


def test_bedrocks_own_events_and_exceptions_are_named():
    stream = aws("messageStart", b'{"role": "assistant"}') + aws("validationException", b"No.", "exception")
    assert [json.loads(event) for event in AwsEventStream().events(stream)] == [
        {"messageStart": {"role": "assistant"}},
        {"error": {"type": "validationException", "message": "No."}},
    ]


@given(st.integers(4, 60), st.integers(1, 255))
def test_a_damaged_frame_is_unreadable(at, flip):
    frame = bytearray(chunk(b'{"b": 1}'))
    frame[at] ^= flip
    with pytest.raises(Unreadable):
        list(AwsEventStream().events(bytes(frame)))

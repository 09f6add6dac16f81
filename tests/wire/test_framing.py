import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from multidict import CIMultiDict

from reefline.transport.types import Head
from reefline.wire.dialects import DIALECTS
from reefline.wire.framing import ServerSentEvents, sse_frames
from reefline.wire.reply_reader import ReplyReader

LINES = st.lists(st.text(' ab:{}"é', min_size=1).map(str.encode), min_size=1, max_size=3)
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

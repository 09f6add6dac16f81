"""What is held back, and what is read from a reply besides its usage."""

import json

import pytest
from multidict import CIMultiDict

from reefline.transport.types import Head
from reefline.wire.dialects import DIALECTS
from reefline.wire.reply_reader import ReplyReader

FULL = "model_context_window_exceeded"
START = {"type": "message_start", "message": {"content": [], "usage": {"input_tokens": 9}}}
WORD = {"type": "content_block_delta", "delta": {"type": "text_delta", "text": "So"}}
STOP = {"type": "message_delta", "delta": {"stop_reason": FULL}, "usage": {"output_tokens": 0}}


def choice(text, finish=None, field="delta"):
    return {"choices": [{field: {"role": "assistant", "content": text}, "finish_reason": finish}]}


def held(dialect, reply, status=200, whole=False):
    """A reader that was fed in small pieces for as long as it asked. A list is a stream."""
    streamed = isinstance(reply, list)
    body = "".join(f"data: {json.dumps(event)}\n\n" for event in reply) if streamed else json.dumps(reply)
    head = Head(status, CIMultiDict({"Content-Type": "text/event-stream" if streamed else "application/json"}))
    reader = ReplyReader(DIALECTS[dialect], head)
    for at in range(0, len(body), 7):
        if whole or reader.undecided:
            reader.feed(body[at : at + 7].encode())
    return reader


@pytest.mark.parametrize(
    ("dialect", "reply", "refused"),
    [
        ("chat", [choice(""), choice("", FULL)], True),
        ("chat", choice(None, FULL, "message"), True),
        ("chat", {"code": 1261, "msg": "The prompt is too long"}, True),
        ("anthropic", [START, STOP], True),
        ("anthropic", {"content": [], "stop_reason": FULL}, True),
        ("converse", {"output": {"message": {"content": []}}, "stopReason": FULL}, True),
        ("chat", [choice("So"), choice("", FULL)], False),
        ("chat", choice("So", FULL, "message"), False),
        ("chat", choice(FULL, "stop", "message"), False),
        ("chat", [choice("", "length")], False),
        ("anthropic", [START, WORD, STOP], False),
    ],
)
def test_a_finish_reason_is_a_refusal_only_if_nothing_was_said(dialect, reply, refused):
    assert bool(held(dialect, reply).overflow()) == bool(held(dialect, reply, whole=True).overflow()) == refused


def test_a_429_is_held_until_its_words_are_known():
    assert held("anthropic", {"error": {"message": "Credits are required for long context."}}, 429).overflow().per_key
    assert held("anthropic", {"error": {"message": "Too many tokens per minute."}}, 429).refusal() is None


SEARCH = {"type": "server_tool_use", "id": "s", "name": "web_search"}


@pytest.mark.parametrize(
    ("dialect", "reply", "summed"),
    [
        ("anthropic", {"content": [SEARCH], "usage": {"input_tokens": 9}}, True),
        ("anthropic", [START, WORD, {"type": "content_block_start", "content_block": SEARCH}, STOP], True),
        ("anthropic", {"usage": {"input_tokens": 9, "server_tool_use": {"web_search_requests": 0}}}, False),
        ("anthropic", [START, WORD, STOP], False),
        ("responses", [{"response": {"output": [{"type": "mcp_call"}], "usage": {"input_tokens": 9}}}], True),
        ("responses", {"output": [{"type": "function_call"}], "tools": [{"type": "web_search"}]}, False),
        ("chat", {"choices": [], "usage": {"prompt_tokens": 9, "server_tool_use": {"web_search_requests": 2}}}, True),
    ],
)
def test_usage_is_suspect_once_a_hosted_tool_has_run(dialect, reply, summed):
    assert held(dialect, reply, whole=True).summed() == summed

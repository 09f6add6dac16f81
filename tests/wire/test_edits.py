"""What a dialect reads from a request's settings, and changes in them."""

import json
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from multidict import CIMultiDict

from reefline.transport.types import Head
from reefline.wire.dialects import DIALECTS
from reefline.wire.edits import RequestEdits
from reefline.wire.json_spans import members, splice
from reefline.wire.reply_filter import UsageFilter

BINDING = "claude-opus-5-6"
DROP = {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}
BETA = "thinking-binding-controls-2026-08-01"


def editing(fields, headers=()):
    data = json.dumps({"messages": [], **fields}).encode()
    return RequestEdits(SimpleNamespace(data=data, fields=members(data)), CIMultiDict(headers))


def result(edits):
    sent = json.loads(splice(edits.body.data, edits.spans()))
    assert sent.pop("messages") == []
    return sent


@pytest.mark.parametrize(
    ("dialect", "fields"),
    [
        ("anthropic", lambda n: {"max_tokens": n}),
        ("chat", lambda n: {"max_tokens": n}),
        ("chat", lambda n: {"max_tokens": n, "max_completion_tokens": n}),
        ("responses", lambda n: {"max_output_tokens": n}),
        ("gemini", lambda n: {"generationConfig": {"temperature": 0.5, "maxOutputTokens": n}}),
        ("gemini", lambda n: {"generation_config": {"max_output_tokens": n}}),
    ],
)
def test_the_output_limit_is_set_where_the_request_has_it(dialect, fields):
    edits = editing(fields(32_000))
    assert DIALECTS[dialect].output_limit(edits.body) == 32_000
    DIALECTS[dialect].set_output_limit(edits, 5000)
    assert result(edits) == fields(5000)


@pytest.mark.parametrize(
    ("limit", "thinking"),
    [
        (20_000, {"type": "enabled", "budget_tokens": 16_000, **DROP}),
        (16_000, {"type": "enabled", "budget_tokens": 8000, **DROP}),
        (1500, {"type": "enabled", "budget_tokens": 1024, **DROP}),
        (1024, {"type": "disabled"}),
    ],
)
@pytest.mark.parametrize("order", [list, reversed])
def test_the_thinking_budget_stays_under_the_output_limit(limit, thinking, order):
    dialect = DIALECTS["anthropic"]
    edits = editing({"max_tokens": 32_000, "thinking": {"type": "enabled", "budget_tokens": 16_000}})
    changes = [lambda: dialect.ask_to_drop_thinking(edits, BINDING), lambda: dialect.set_output_limit(edits, limit)]
    for change in order(changes):
        change()
    assert result(edits) == {"max_tokens": limit, "thinking": thinking}


@pytest.mark.parametrize(
    ("model", "thinking", "handler", "must_remove"),
    [
        (BINDING, None, "drop_block", False),
        (BINDING, {"type": "disabled"}, "", True),
        (BINDING, {"type": "adaptive", **DROP}, "client", False),
        (BINDING, {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "error"}}, "client", True),
        ("claude-sonnet-4-5", None, "", False),
    ],
)
def test_who_deals_with_invalidated_thinking(model, thinking, handler, must_remove):
    dialect, edits = DIALECTS["anthropic"], editing({"thinking": thinking}, {"anthropic-beta": "a, b"})
    assert dialect.must_remove_thinking(edits.body, model) == must_remove
    assert dialect.ask_to_drop_thinking(edits, model) == handler
    asked = handler == "drop_block"
    assert result(edits) == {"thinking": {"type": "adaptive", **DROP} if asked else thinking}
    assert dialect.betas(edits.body, edits.headers) == ["a", "b", *[BETA] * asked]


def test_only_a_chat_stream_without_usage_is_asked_for_it():
    chat = DIALECTS["chat"]
    assert chat.ask_for_usage(edits := editing({"stream": True, "stream_options": {"other": 1}}))
    assert result(edits) == {"stream": True, "stream_options": {"other": 1, "include_usage": True}}
    assert not chat.ask_for_usage(editing({"stream": True, "stream_options": {"include_usage": True}}))
    assert not chat.ask_for_usage(editing({"stream": False}))
    assert not DIALECTS["responses"].ask_for_usage(editing({"stream": True}))


@given(st.integers(1, 300), st.sampled_from([b"\n\n", b"\r\n\r\n"]))
def test_the_client_gets_its_stream_without_the_usage_event(size, end):
    usage = {"prompt_tokens": 9}
    events = [{"choices": [{"delta": {"content": json.dumps(usage)}}]}, {"choices": [{"delta": {}}], "usage": usage}]
    kept = b": ping" + end + b"".join(b"data: " + json.dumps(event).encode() + end for event in events)
    stream = kept + b"data: " + json.dumps({"choices": [], "usage": usage}).encode() + end + b"data: [DONE]"
    filter = UsageFilter(Head(200, CIMultiDict({"Content-Type": "text/event-stream", "Content-Length": "9"})))
    passed = b"".join([filter.feed(stream[at : at + size]) for at in range(0, len(stream), size)]) + filter.end()
    assert (passed, list(filter.head.headers)) == (kept + b"data: [DONE]", ["Content-Type"])


def test_held_history_is_named_with_its_switch():
    held = DIALECTS["anthropic"].server_history(editing({"thread": {"previous_message_id": "m"}}).body)
    assert held.field == "thread.previous_message_id" and "thread=False" in held.switch
    assert DIALECTS["anthropic"].server_history(editing({"thread": {"type": "create"}}).body) is None

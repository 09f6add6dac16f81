import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reefline.wire.overflow import read_overflow

# {w} is the window, {n} the input, {o} the reserved output and {t} the two together. Which of them a wording holds is
# which of them must be read from it.
OVERFLOWS = [
    "Prompt too long: {n} tokens > {w} maximum",
    "The prompt is too long: {n}, model maximum context length: {w}",
    "Input length ({n}) exceeds the maximum context length ({w}) of llama-3.3-70b.",
    "Our maximum prompt length is {w} but your request contains {n} tokens.",
    "The request has {n} tokens; this model can handle {w}.",
    "prompt token count of {n} is above the limit of {w}",
    "Shorten the messages or completion. Current length is {n} while limit is {w}",
    "Prompt contains {n} tokens and 0 draft tokens, too large for a model with {w} maximum context length",
    "The sum of prompt length ({n}.0), query length (0) should not exceed max_num_tokens ({w})",
    "Input of {n} tokens exceeds max_tokens ({w})",
    "context length exceeded: {n} / {w}",
    "Max Input Tokens={w}, Got={n}: context window exceeded",
    "输入长度超过模型最大上下文长度 {w}，当前输入 {n} tokens",
    "<400> InvalidParameter: Range of input length should be [1, {w}]",
    "too many tokens: over by 1326 tokens. The limit for this model is {w} tokens.",
    "The maximum context length is {w} tokens, and your prompt contains at least 999999 input tokens.",
    "input length and `max_tokens` exceed the context limit: {n} + {o} > {w}",
    "`inputs` tokens + `max_new_tokens` must be <= {w}. Given: {n} `inputs` tokens and {o} `max_new_tokens`",
    "The maximum context length is {w} tokens. You requested {t} tokens ({n} in your prompt; {o} for the completion).",
    "'max_tokens' is too large: {o}. The maximum context length is {w} tokens and your request has {n} input tokens.",
    "This would exceed the context window of {w} tokens (input: {n}, max_tokens: {o})",
    "invalid params, context window exceeds limit (2013)",
    "Total tokens of image and text exceed max message tokens. Request id: 0217948169287",
    "tokens in request more than max tokens allowed",
    "Prompt exceeds max length",
    "The conversation is too long.",
    "This conversation has reached its maximum length.",
    "Context too long. Reduce the number of messages.",
    "Your input is {n} tokens, which is 1,331 more than the {w} allowed.",
    "max_tokens must be at least 1, got -2310.",
    "入力がコンテキストの上限を超えています",
]
TOO_MANY_BYTES = [
    ("Request payload size exceeds the limit: 20971520 bytes.", 20971520),
    ("request body too large (max 4.5 MB)", 4_500_000),
    ("The message size (31000000 bytes) exceeds 30.000MB limit.", 30_000_000),
    ("too many total text bytes: 12000000 > 9000000", None),
    ("Input exceeds the maximum length of 1048576 characters.", None),
    ("Too much media: 0 document pages + 101 images > 100", None),
    ("At most 4 image(s) may be provided in one prompt.", None),
    ("Invalid 'messages': array too long. Expected at most 2048.", None),
]
LOOK_ALIKES = [
    "Request too large on tokens per minute (TPM): Limit 6000, Requested 14000, please reduce your message size.",
    "Too many tokens, please wait before trying again.",
    "Your organization has exceeded its token limit for this period",
    "This request needs more credits. You requested up to 32000 tokens, but can only afford 1200.",
    "Range of max_tokens should be [1, 8192]",
    "`max_tokens` must be at most 8192, which is less than the `context_window` of this model",
    "Input validation error: `max_new_tokens` must be <= 4096. Given: 8000",
    "The maximum tokens you requested exceeds the model limit of 8192.",
    "Output token limit exceeded for this request: 9000 > 8192",
    "The maximum context length is 8192 tokens. You requested 8292 tokens (100 in the messages, 8192 in the output).",
    "Invalid 'input[3].call_id': string too long. Expected a maximum length of 64.",
    "Tool name is too long for this request",
    "Invalid 'tools': array too long. Expected at most 128.",
    "messages.4.content.1: image exceeds 5 MB maximum: 5316852 bytes > 5242880 bytes",
    "thinking.budget_tokens: Input should be greater than or equal to 1024",
    "context deadline exceeded",
    "Request took too long",
    "The input token is invalid, but the request was received",
    "The requested context size is too large: num_ctx 131072 needs more memory",
]


def envelope(message):
    return {"error": {"type": "invalid_request_error", "message": message}}


ENVELOPES = {
    "object": lambda message: (400, json.dumps(envelope(message))),
    "array": lambda message: (400, json.dumps([envelope(message)])),
    "string": lambda message: (422, json.dumps({"error": message})),
    "detail": lambda message: (400, json.dumps({"detail": [{"msg": message}]})),
    "text": lambda message: (500, "\ufeff" + message + "\r\n"),
    "nested": lambda message: (
        400,
        json.dumps({"error": {"message": "Provider error", "metadata": {"raw": json.dumps(envelope(message))}}}),
    ),
    "quoted": lambda message: (
        400,
        json.dumps(envelope(f"BadRequestError: Error code: 400 - {json.dumps(envelope(message), ensure_ascii=False)}")),
    ),
    "reply": lambda message: (200, json.dumps(envelope(message))),
    "flat event": lambda message: (200, json.dumps({"type": "error", "code": None, "message": message})),
    "failed response": lambda message: (200, json.dumps({"type": "response.failed", "response": envelope(message)})),
    "framed event": lambda message: (200, f"event: error\r\ndata: {json.dumps(envelope(message))}\r\n\r\n"),
}


def read(wrap, message):
    status, body = wrap(message)
    return read_overflow(status, body.encode())


@pytest.mark.parametrize("wording", OVERFLOWS)
def test_the_figures_of_a_refusal_are_read_in_any_envelope(wording):
    rng = random.Random(wording)
    for name, wrap in ENVELOPES.items():
        window = rng.randrange(8_000, 900_000)
        output = rng.randrange(1000, 8000) if "{o}" in wording else 0
        tokens = window - output + rng.randrange(1, 5000)
        spell = rng.choice(["{}", "{:,}"]).format
        overflow = read(wrap, wording.format(w=spell(window), n=spell(tokens), o=spell(output), t=tokens + output))
        expected = (window if "{w}" in wording else None, tokens if "{n}" in wording else None, output or None, False)
        assert overflow and overflow[:4] == expected, name


@pytest.mark.parametrize(("message", "limit"), TOO_MANY_BYTES)
def test_a_limit_on_bytes_says_nothing_of_the_window(message, limit):
    overflow = read(ENVELOPES["object"], message)
    assert (overflow.bytes, overflow.window, overflow.max_bytes, overflow.message) == (True, None, limit, message)


@pytest.mark.parametrize("message", LOOK_ALIKES)
def test_look_alikes_are_not_overflows(message):
    assert [name for name, wrap in ENVELOPES.items() if read(wrap, message)] == []


def test_the_status_decides_only_where_the_words_do_not():
    assert read_overflow(413, b"").bytes
    assert read_overflow(413, b"<html><title>413 Request Entity Too Large</title></html>").bytes
    assert read_overflow(413, b"Request body too large for this model. Max size: 8000 tokens.")[:4:3] == (8000, False)
    assert read_overflow(413, LOOK_ALIKES[0].encode()) is None
    assert read_overflow(429, b"Too many tokens") is None
    assert read_overflow(429, b'{"error": {"message": "Upstream is busy", "code": "context_length_exceeded"}}')
    assert read_overflow(400, b"") is None


def test_figures_in_fields_count():
    error = {"message": "No room", "type": "exceed_context_size_error", "n_prompt_tokens": 5000, "n_ctx": 4096}
    assert read_overflow(500, json.dumps({"error": error}).encode())[:2] == (4096, 5000)
    assert read_overflow(200, b"error: " + json.dumps({"code": 400, **error}).encode())[:2] == (4096, 5000)


TALK = json.dumps(envelope("prompt is too long: 9000 tokens > 8192 maximum"))


@pytest.mark.parametrize(
    "reply",
    [
        TALK,
        {"type": "content_block_delta", "delta": {"type": "text_delta", "text": TALK}},
        {"choices": [{"message": {"content": TALK}}], "error": None},
        {"type": "response.completed", "response": {"error": None, "instructions": TALK}},
        {"content": [{"type": "tool_use", "input": json.loads(TALK)}]},
        [{"candidates": [{"content": {"parts": [{"text": TALK}]}}]}],
    ],
)
def test_content_that_talks_of_overflow_is_not_one(reply):
    assert read_overflow(200, json.dumps(reply).encode()) is None


def test_an_echo_of_the_request_is_not_read():
    complaint = {"type": "missing", "msg": "Field required", "input": {"content": TALK}}
    assert read_overflow(422, json.dumps({"detail": [complaint]}).encode()) is None
    assert read_overflow(400, json.dumps(envelope(f"1 validation error: {complaint}")).encode()) is None


@pytest.mark.parametrize("filler", [b"[", b'{"error":', b"9", b" ", b"\xff", b"prompt tokens ", b"a-", b"data:\n"])
def test_huge_bodies_are_no_trouble(filler):
    assert read_overflow(400, filler * 200_000) is None


WORDS = " ".join([*OVERFLOWS, *LOOK_ALIKES]).format(w=4096, n=5000, o=300, t=0).split()


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(WORDS), max_size=30), st.sampled_from(list(ENVELOPES)))
def test_whatever_is_read_is_consistent(words, name):
    overflow = read(ENVELOPES[name], " ".join(words))
    if overflow and overflow.window:
        assert (overflow.output_tokens or 0) < overflow.window
        assert not overflow.input_tokens or overflow.input_tokens + (overflow.output_tokens or 0) >= overflow.window

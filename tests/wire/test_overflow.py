import json
import random
from functools import reduce

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reefline.wire.overflow import read_overflow, read_refusal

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
    ("too many total text bytes: 12000000 > 9000000", 9_000_000),
    ("Input exceeds the maximum length of 1048576 characters.", None),
]
# What the limit is on, a wording, and the limit.
OTHER_LIMITS = [
    ("images", "Too much media: 3 document pages + 99 images > 100", 100),
    ("images", "This deployment takes at most 6 images in a prompt.", 6),
    ("images", "Your request has 31 images, which exceeds the maximum of 30.", 30),
    ("images", "The model supports only one image.", 1),
    ("images", "图片数量过多，最多支持 12 张图片", 12),
    ("images", "No more than 5 documents can be attached.", None),
    ("images", "One image is over 2000 pixels wide, the limit for many-image requests.", None),
    ("messages", "Invalid 'messages': array too long. Expected at most 2048, got 2051.", 2048),
    ("messages", "Too many messages: 731 (max 600)", 600),
    ("string", "input[7].output: string too long. The most is 1048576, and this has 2000111.", 1048576),
    ("string", "messages.2.content is longer than 200,000 characters", 200_000),
    ("output", "max_tokens: 90000 > 64000, the most output tokens for house-model-4-20260101", 64_000),
    ("output", "max_completion_tokens must be between 1 and 16384. Request id: 5550001", 16_384),
    ("output", "maxOutputTokens is 99999, but the range is from 1 (inclusive) to 8193 (exclusive).", 8192),
    ("output", "max_tokens 取值范围 [1,32768]", 32_768),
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
    "The prefill would need 41.5 GB. Reduce the context length.",
    "At most 0 images may be sent to this model.",
    "Invalid 'instructions': string too long. The most is 1048576.",
    "The long context beta is not available on this plan.",
    "Request took too long",
    "The input token is invalid, but the request was received",
    "The requested context size is too large: num_ctx 131072 needs more memory",
]


def envelope(message):
    return {"error": {"type": "invalid_request_error", "message": message}}


def wrapped(inner, hop):
    """As one more gateway would pass an error on."""
    if hop % 2:
        return {"error": {"message": f"Hop failed: {json.dumps(inner)}", "code": 502}}
    return {"failure": {f"attempt_{hop}": [inner]}, "headers": {"x-ratelimit-remaining": "99"}}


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
    "repr": lambda message: (400, json.dumps(envelope(f"Error code: 400 - {envelope(message)!r}. Retried 2 times"))),
    "bytes repr": lambda message: (500, f"ProviderError - {json.dumps(envelope(message)).encode()!r}"),
    "deep": lambda message: (502, json.dumps(reduce(wrapped, range(8), envelope(message)))),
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
        expected = (window if "{w}" in wording else None, tokens if "{n}" in wording else None, output or None)
        assert overflow and (*overflow[:3], overflow.about) == (*expected, "tokens"), name


@pytest.mark.parametrize(("message", "limit"), TOO_MANY_BYTES)
def test_a_limit_on_bytes_says_nothing_of_the_window(message, limit):
    overflow = read(ENVELOPES["object"], message)
    assert (overflow.about, overflow.window, overflow.max_bytes, overflow.message) == ("bytes", None, limit, message)


@pytest.mark.parametrize(("about", "message", "limit"), OTHER_LIMITS)
def test_other_limits_are_read_as_what_they_are(about, message, limit):
    for name, wrap in ENVELOPES.items():
        status, body = wrap(message)
        refusal = read_refusal(status, body.encode())
        figures = {field: value for field, value in refusal._asdict().items() if type(value) is int}
        assert (refusal.about, figures) == (about, {f"max_{about}": limit} if limit else {}), name
        assert (read_overflow(status, body.encode()) is None) == (about == "output")


def test_an_output_that_fills_the_window_leaves_its_figures():
    said = b"The maximum context length is 8192 tokens. You asked for 8292 (100 in the messages, 8192 in the output)."
    refusal = read_refusal(400, said)
    assert (refusal.about, *refusal[:3]) == ("output", 8192, 100, 8192)


@pytest.mark.parametrize(
    ("body", "unstated"),
    [
        ("", True),
        ({"model": "house-model", "id": "a1"}, True),
        (envelope("Error from provider (Acme): upstream request failed. Request id: 7f3a"), True),
        ({"error": {"message": "The request has an invalid argument.", "status": "INVALID_ARGUMENT"}}, True),
        (envelope("Invalid model"), False),
        (envelope("温度参数有误 400"), False),
        ({"error": {"message": "Invalid parameter", "param": "top_k"}}, False),
        ({"error": {"message": "Bad request", "code": "content_filter"}}, False),
        ({"verdict": "Roles must alternate"}, False),
    ],
)
def test_a_400_without_a_cause_is_told_from_one_with_another(body, unstated):
    data = json.dumps(body).encode() if body else b""
    refusal = read_refusal(400, data)
    assert (refusal and refusal.about) == ("unstated" if unstated else None)
    assert read_overflow(400, data) is None and read_refusal(500, data) is None


@pytest.mark.parametrize(
    ("status", "message", "per_key"),
    [
        (429, "A paid plan is required for long context requests.", True),
        (401, "This key supports only 128K context.", True),
        (503, "Upstream unavailable: the input token count (9100) exceeds the maximum (8192).", False),
    ],
)
def test_a_refusal_for_length_counts_under_any_status(status, message, per_key):
    overflow = read_overflow(status, json.dumps({"error": {"type": "rate_limit_error", "message": message}}).encode())
    assert (overflow.about, overflow.per_key) == ("tokens", per_key)


@pytest.mark.parametrize("message", LOOK_ALIKES)
def test_look_alikes_are_not_overflows(message):
    assert [name for name, wrap in ENVELOPES.items() if read(wrap, message)] == []


def test_the_status_decides_only_where_the_words_do_not():
    assert read_overflow(413, b"").about == "bytes"
    assert read_overflow(413, b"<html><title>413 Request Entity Too Large</title></html>").about == "bytes"
    assert read_overflow(413, b"Request body too large for this model. Max size: 8000 tokens.").window == 8000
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


@pytest.mark.parametrize(
    "filler",
    [b"[", b'{"error":', b"9", b" ", b"\xff", b"prompt tokens ", b"a-", b"data:\n", b"{'a': ", b'{\\"', b'"{\\"a\\":'],
)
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

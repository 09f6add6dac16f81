"""How a provider writes each dialect: a reply, the same as a stream of events, and errors."""

import json
from collections.abc import Callable, Iterator
from typing import NamedTuple

from reefline.testing.standin.reading import Json


class Answer(NamedTuple):
    id: str
    model: str
    said: list[Json]
    calling: bool
    input: int
    cached: int
    written: int
    output: int
    extra: Json


def _anthropic(answer: Answer) -> tuple[Json, list[Json]]:
    usage = {
        "input_tokens": answer.input - answer.cached - answer.written,
        "cache_read_input_tokens": answer.cached,
        "cache_creation_input_tokens": answer.written,
        "output_tokens": answer.output,
    }
    start = {"id": f"msg_{answer.id}", "type": "message", "role": "assistant", "model": answer.model, "content": []}
    end = {"stop_reason": "tool_use" if answer.calling else "end_turn", "stop_sequence": None}
    events: list[Json] = [{"type": "message_start", "message": {**start, "usage": usage, **answer.extra}}]
    for index, block in enumerate(answer.said[0]["content"]):
        if block["type"] == "tool_use":
            empty: Json = {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
        else:
            empty = {field: "" for field in block if field != "type"}
            deltas = [{"type": f"{field}_delta", field: block[field]} for field in empty]
        events.append({"type": "content_block_start", "index": index, "content_block": block | empty})
        events += ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        events.append({"type": "content_block_stop", "index": index})
    events += (
        {"type": "message_delta", "delta": end, "usage": {"output_tokens": answer.output}},
        {"type": "message_stop"},
    )
    return {**start, **answer.said[0], **end, "usage": usage, **answer.extra}, events


def _chat(answer: Answer) -> tuple[Json, list[Json]]:
    usage = {
        "prompt_tokens": answer.input,
        "completion_tokens": answer.output,
        "total_tokens": answer.input + answer.output,
        "prompt_tokens_details": {"cached_tokens": answer.cached},
    }
    message, finish = answer.said[0], "tool_calls" if answer.calling else "stop"
    deltas: list[Json] = [{"role": "assistant", "content": ""}, {"content": message["content"]}]
    deltas += ({"tool_calls": [{"index": at, **call}]} for at, call in enumerate(message.get("tool_calls", ())))
    head = {"id": f"chatcmpl-{answer.id}", "object": "chat.completion.chunk", "created": 0, "model": answer.model}
    events = [
        {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": None if delta else finish}]}
        for delta in [*deltas, {}]
    ]
    if answer.extra.get("include_usage"):
        events.append({**head, "choices": [], "usage": usage})
    choice = {"index": 0, "message": message, "finish_reason": finish}
    return {**head, "object": "chat.completion", "choices": [choice], "usage": usage}, events


def _item_events(index: int, item: Json) -> Iterator[Json]:
    where = {"output_index": index, "item_id": item["id"]}
    empty = {field: type(item[field])() for field in ("content", "arguments", "input") if field in item}
    yield {"type": "response.output_item.added", "output_index": index, "item": item | empty}
    for part in item.get("content", ()):
        within = {**where, "content_index": 0}
        yield {"type": "response.content_part.added", **within, "part": {**part, "text": ""}}
        yield {"type": "response.output_text.delta", **within, "delta": part["text"], "logprobs": []}
        yield {"type": "response.output_text.done", **within, "text": part["text"], "logprobs": []}
        yield {"type": "response.content_part.done", **within, "part": part}
    if "arguments" in item:
        yield {"type": "response.function_call_arguments.delta", **where, "delta": item["arguments"]}
    yield {"type": "response.output_item.done", "output_index": index, "item": item}


def _responses(answer: Answer) -> tuple[Json, list[Json]]:
    usage = {
        "input_tokens": answer.input,
        "input_tokens_details": {"cached_tokens": answer.cached},
        "output_tokens": answer.output,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": answer.input + answer.output,
    }
    items = [{"id": f"item_{answer.id}_{index}", **item} for index, item in enumerate(answer.said)]
    start = {"id": f"resp_{answer.id}", "object": "response", "created_at": 0, "model": answer.model, "output": []}
    start |= {"status": "in_progress", "error": None, "usage": None}
    whole = {**start, "status": "completed", "output": items, "usage": usage}
    events: list[Json] = [{"type": f"response.{stage}", "response": start} for stage in ("created", "in_progress")]
    events += (event for index, item in enumerate(items) for event in _item_events(index, item))
    events.append({"type": "response.completed", "response": whole})
    return whole, [{**event, "sequence_number": number} for number, event in enumerate(events)]


def _gemini(answer: Answer) -> tuple[Json, list[Json]]:
    usage = {
        "promptTokenCount": answer.input,
        "cachedContentTokenCount": answer.cached,
        "candidatesTokenCount": answer.output,
        "totalTokenCount": answer.input + answer.output,
    }

    def chunk(parts: list[Json], **ending: str) -> Json:
        candidate = {"content": {"role": "model", "parts": parts}, "index": 0, **ending}
        return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": answer.model}

    parts = answer.said[0]["parts"]
    events = [*(chunk([part]) for part in parts[:-1]), chunk(parts[-1:], finishReason="STOP")]
    return chunk(parts, finishReason="STOP"), events


def _converse(answer: Answer) -> tuple[Json, list[Json]]:
    usage = {
        "inputTokens": answer.input - answer.cached - answer.written,
        "cacheReadInputTokens": answer.cached,
        "cacheWriteInputTokens": answer.written,
        "outputTokens": answer.output,
        "totalTokens": answer.input + answer.output,
    }
    figures, end = (
        {"usage": usage, "metrics": {"latencyMs": 1}},
        {"stopReason": "tool_use" if answer.calling else "end_turn"},
    )
    events: list[Json] = [{"messageStart": {"role": "assistant"}}]
    for index, block in enumerate(answer.said[0]["content"]):
        at, deltas = {"contentBlockIndex": index}, [block]
        if use := block.get("toolUse"):
            named = {name: use[name] for name in ("toolUseId", "name")}
            events.append({"contentBlockStart": {**at, "start": {"toolUse": named}}})
            deltas = [{"toolUse": {"input": json.dumps(use["input"])}}]
        elif thought := block.get("reasoningContent"):
            deltas = [{"reasoningContent": {name: value}} for name, value in thought["reasoningText"].items()]
        events += (*({"contentBlockDelta": {**at, "delta": delta}} for delta in deltas), {"contentBlockStop": at})
    return {"output": {"message": answer.said[0]}, **end, **figures}, [
        *events,
        {"messageStop": end},
        {"metadata": figures},
    ]


def _ollama(answer: Answer) -> tuple[Json, list[Json]]:
    said = {"model": answer.model, "message": answer.said[0], "done": False}
    end = {"done": True, "done_reason": "stop", "prompt_eval_count": answer.input, "eval_count": answer.output}
    return said | end, [said, {**said, "message": {"role": "assistant", "content": ""}, **end}]


class Voice(NamedTuple):
    reply: Callable[[Answer], tuple[Json, list[Json]]]
    opening: int
    """How many events of a stream come before a refusal inside it."""
    with_figures: str
    without_figures: str


_OPENAI_OVERFLOW = (
    "This model's maximum context length is {window} tokens. However, your messages resulted in {input} tokens.",
    "Your input exceeds the context window of this model.",
)
_OLLAMA_OVERFLOW = "the input length exceeds the context length"
WITH_RESERVATION = (
    "This model's maximum context length is {window} tokens. However, you requested {total} tokens "
    "({input} in the messages, {output} in the completion)."
)
VOICES = {
    "anthropic": Voice(_anthropic, 1, "prompt is too long: {input} tokens > {window} maximum", "Input is too long."),
    "converse": Voice(_converse, 1, "prompt is too long: {input} tokens > {window} maximum", "Input is too long."),
    "ollama": Voice(_ollama, 0, _OLLAMA_OVERFLOW, _OLLAMA_OVERFLOW),
    "chat": Voice(_chat, 1, *_OPENAI_OVERFLOW),
    "responses": Voice(_responses, 2, *_OPENAI_OVERFLOW),
    "gemini": Voice(
        _gemini,
        0,
        "The input token count ({input}) exceeds the maximum number of tokens allowed ({window}).",
        "The input token count exceeds the maximum number of tokens allowed.",
    ),
}


def error(dialect: str, status: int, message: str, overflow: bool = False) -> Json:
    if dialect == "ollama":
        return {"error": message}
    if dialect == "gemini":
        return {"error": {"code": status, "message": message, "status": "INVALID_ARGUMENT"}}
    if dialect == "anthropic":
        kind = "request_too_large" if status == 413 else "invalid_request_error"
        return {"type": "error", "error": {"type": kind, "message": message}}
    code = "context_length_exceeded" if overflow else None
    return {"error": {"message": message, "type": "invalid_request_error", "param": None, "code": code}}


def failed_stream(dialect: str, events: list[Json], message: str) -> list[Json]:
    """A stream that opens like `events`, and then refuses for size."""
    opening, refusal = events[: VOICES[dialect].opening], error(dialect, 400, message, overflow=True)
    if dialect == "responses":
        failed = {**opening[0]["response"], "status": "failed", **refusal}
        refusal = {"type": "response.failed", "sequence_number": len(opening), "response": failed}
    return [*opening, refusal]

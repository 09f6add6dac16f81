"""How a client writes each dialect. The model's own messages are here too, since a client sends them back."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import quote

from reefline.testing.standin.checks import GEMINI_SIGNATURE
from reefline.testing.standin.reading import Json
from reefline.testing.standin.script import TOOLS, Call, Turn

MARK = {"cache_control": {"type": "ephemeral"}}
_BEARER = {"authorization": "Bearer stand-in-key"}


class Form(NamedTuple):
    model: str
    path: Callable[[str, bool], str]
    headers: dict[str, str]
    history: str
    envelope: Callable[[str, str, int, bool], Json]
    """The request but for its history, from the model, the system text, the output limit and whether to stream."""
    user: Callable[[str], Json]
    said: Callable[[Turn, str, Json | None], list[Json]]
    """The model's messages, from the turn, a tag for its ids, and its thinking."""
    results: Callable[[Turn, str], list[Json]]


def _calls(turn: Turn, tag: str) -> list[tuple[str, Call]]:
    return [(f"call_{tag}_{index}", call) for index, call in enumerate(turn.calls)]


def _tools(schema_field: str) -> list[Json]:
    def schema(names: str) -> Json:
        types = {name: {"type": "integer" if name in ("offset", "limit") else "string"} for name in names.split()}
        return {"type": "object", "properties": types}

    return [{"name": name, "description": about, schema_field: schema(names)} for name, (about, names) in TOOLS.items()]


def _anthropic_said(turn: Turn, tag: str, thinking: Json | None) -> list[Json]:
    blocks: list[Any] = [thinking, turn.prose and {"type": "text", "text": turn.prose}]
    blocks += ({"type": "tool_use", "id": id, "name": c.tool, "input": c.arguments} for id, c in _calls(turn, tag))
    return [{"role": "assistant", "content": list(filter(None, blocks))}]


def _anthropic_results(turn: Turn, tag: str) -> list[Json]:
    blocks = [
        {"type": "tool_result", "tool_use_id": id, "content": call.result} | ({"is_error": True} if call.error else {})
        for id, call in _calls(turn, tag)
    ]
    return [{"role": "user", "content": blocks}]


def _function(call: Call) -> Json:
    return {"name": call.tool, "arguments": json.dumps(call.arguments)}


def _chat_said(turn: Turn, tag: str, thinking: Json | None) -> list[Json]:
    calls = [{"id": id, "type": "function", "function": _function(call)} for id, call in _calls(turn, tag)]
    return [{"role": "assistant", "content": turn.prose or None, **({"tool_calls": calls} if calls else {})}]


def _item_type(call: Call) -> str:
    return "custom_tool_call" if isinstance(call.arguments, str) else "function_call"


def _responses_said(turn: Turn, tag: str, thinking: Json | None) -> list[Json]:
    text = {"type": "output_text", "text": turn.prose, "annotations": []}
    items: list[Json] = [{"type": "message", "role": "assistant", "content": [text]}] if turn.prose else []
    for id, call in _calls(turn, tag):
        fields = {"name": call.tool, "input": call.arguments} if isinstance(call.arguments, str) else _function(call)
        items.append({"type": _item_type(call), "call_id": id, **fields})
    if not (thinking and items):
        return items
    return [thinking, {"id": f"{'msg' if turn.prose else 'fc'}_{thinking['id']}", **items[0]}, *items[1:]]


def _gemini_said(turn: Turn, tag: str, thinking: Json | None) -> list[Json]:
    calls = [{"functionCall": {"id": id, "name": c.tool, "args": c.arguments}} for id, c in _calls(turn, tag)]
    signed: list[Json] = [{**call, "thoughtSignature": GEMINI_SIGNATURE} for call in calls[:1]]
    return [{"role": "model", "parts": [*([{"text": turn.prose}] if turn.prose else []), *signed, *calls[1:]]}]


def _gemini_results(turn: Turn, tag: str) -> list[Json]:
    parts = [
        {
            "functionResponse": {
                "id": id,
                "name": call.tool,
                "response": {"error" if call.error else "output": call.result},
            }
        }
        for id, call in _calls(turn, tag)
    ]
    return [{"role": "user", "parts": parts}]


def _converse_said(turn: Turn, tag: str, thinking: Json | None) -> list[Json]:
    blocks: list[Any] = [thinking, turn.prose and {"text": turn.prose}]
    blocks += ({"toolUse": {"toolUseId": id, "name": c.tool, "input": c.arguments}} for id, c in _calls(turn, tag))
    return [{"role": "assistant", "content": list(filter(None, blocks))}]


def _converse_results(turn: Turn, tag: str) -> list[Json]:
    results = (
        {"toolUseId": id, "content": [{"text": call.result}], "status": "error" if call.error else "success"}
        for id, call in _calls(turn, tag)
    )
    return [{"role": "user", "content": [{"toolResult": result} for result in results]}]


def _converse_envelope(model: str, system: str, output: int, stream: bool) -> Json:
    tools = [{"toolSpec": tool | {"inputSchema": {"json": tool["inputSchema"]}}} for tool in _tools("inputSchema")]
    return {
        "system": [{"text": system}, {"cachePoint": {"type": "default"}}],
        "inferenceConfig": {"maxTokens": output},
        "toolConfig": {"tools": tools},
        "additionalModelRequestFields": {"thinking": {"type": "adaptive"}},
    }


def _ollama_said(turn: Turn, tag: str, thinking: Json | None) -> list[Json]:
    calls = [{"function": {"name": call.tool, "arguments": call.arguments}} for call in turn.calls]
    return [{"role": "assistant", "content": turn.prose, **({"tool_calls": calls} if calls else {})}]


def _in_a_cloud(model: str, path: Callable[[str, bool], str], version: str, *left_out: str) -> Form:
    def envelope(model: str, system: str, output: int, stream: bool) -> Json:
        fields = FORMS["anthropic"].envelope(model, system, output, stream) | {"anthropic_version": version}
        return {name: value for name, value in fields.items() if name not in left_out}

    return FORMS["anthropic"]._replace(model=model, path=path, headers=_BEARER, envelope=envelope)


FORMS = {
    "anthropic": Form(
        "claude-sonnet-5-5",
        lambda model, stream: "/v1/messages",
        {"x-api-key": "stand-in-key", "anthropic-version": "2023-06-01"},
        "messages",
        lambda model, system, output, stream: {
            "model": model,
            "max_tokens": output,
            "stream": stream,
            "thinking": {"type": "adaptive"},
            "tools": _tools("input_schema"),
            "system": [{"type": "text", "text": system, **MARK}],
        },
        lambda text: {"role": "user", "content": [{"type": "text", "text": text}]},
        _anthropic_said,
        _anthropic_results,
    ),
    "chat": Form(
        "gpt-5.5",
        lambda model, stream: "/v1/chat/completions",
        _BEARER,
        "messages",
        lambda model, system, output, stream: {
            "model": model,
            "max_completion_tokens": output,
            **({"stream": True, "stream_options": {"include_usage": True}} if stream else {}),
            "tools": [{"type": "function", "function": tool} for tool in _tools("parameters")],
            "messages": [{"role": "system", "content": system}],
        },
        lambda text: {"role": "user", "content": text},
        _chat_said,
        lambda turn, tag: [{"role": "tool", "tool_call_id": id, "content": c.result} for id, c in _calls(turn, tag)],
    ),
    "responses": Form(
        "gpt-5.5",
        lambda model, stream: "/v1/responses",
        _BEARER,
        "input",
        lambda model, system, output, stream: {
            "model": model,
            "max_output_tokens": output,
            "stream": stream,
            "store": False,
            "instructions": system,
            "tools": [{"type": "function", **tool} for tool in _tools("parameters")],
        },
        lambda text: {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]},
        _responses_said,
        lambda turn, tag: [
            {"type": f"{_item_type(c)}_output", "call_id": id, "output": c.result} for id, c in _calls(turn, tag)
        ],
    ),
    "gemini": Form(
        "gemini-3-pro",
        lambda model, stream: (
            f"/v1beta/models/{model}:{'streamGenerateContent?alt=sse' if stream else 'generateContent'}"
        ),
        {"x-goog-api-key": "stand-in-key"},
        "contents",
        lambda model, system, output, stream: {
            "systemInstruction": {"parts": [{"text": system}]},
            "generationConfig": {"maxOutputTokens": output},
            "tools": [{"functionDeclarations": _tools("parametersJsonSchema")}],
        },
        lambda text: {"role": "user", "parts": [{"text": text}]},
        _gemini_said,
        _gemini_results,
    ),
}
DIALECTS = tuple(FORMS)
_BEDROCK_MODEL = "us.anthropic.claude-sonnet-5-5-v1:0"
FORMS |= {
    "bedrock": _in_a_cloud(
        _BEDROCK_MODEL,
        lambda model, stream: f"/model/{quote(model, safe='')}/invoke{'-with-response-stream' if stream else ''}",
        *("bedrock-2023-05-31", "model", "stream"),
    ),
    "vertex": _in_a_cloud(
        "claude-sonnet-5-5",
        lambda model, stream: (
            f"/v1/projects/p/locations/l/publishers/anthropic/models/{model}:{'streamR' if stream else 'r'}awPredict"
        ),
        *("vertex-2023-10-16", "model"),
    ),
    "converse": Form(
        _BEDROCK_MODEL,
        lambda model, stream: f"/model/{quote(model, safe='')}/converse{'-stream' if stream else ''}",
        _BEARER,
        "messages",
        _converse_envelope,
        lambda text: {"role": "user", "content": [{"text": text}]},
        _converse_said,
        _converse_results,
    ),
    "ollama": Form(
        "qwen3:8b",
        lambda model, stream: "/api/chat",
        {},
        "messages",
        lambda model, system, output, stream: {
            "model": model,
            "stream": stream,
            "options": {"num_predict": output},
            "tools": [{"type": "function", "function": tool} for tool in _tools("parameters")],
            "messages": [{"role": "system", "content": system}],
        },
        lambda text: {"role": "user", "content": text},
        _ollama_said,
        lambda turn, tag: [{"role": "tool", "tool_name": call.tool, "content": call.result} for call in turn.calls],
    ),
}
FURTHER_DIALECTS = tuple(name for name in FORMS if name not in DIALECTS)
"""Those of the clouds, and Ollama's own."""

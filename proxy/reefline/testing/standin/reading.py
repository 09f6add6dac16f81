"""Reads a request of any dialect into a flat list of parts, as a provider would before it renders the prompt."""

import json
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

Json = dict[str, Any]
Kind = Literal["text", "call", "result", "thinking", "media", "other"]
_MEDIA = {"image", "document", "image_url", "file", "input_image", "input_file", "input_audio"}
_MOVABLE = ("cache_control", "prompt_cache_breakpoint")


class Part(NamedTuple):
    role: str  # tools, system, user, model or tool
    kind: Kind
    text: str
    id: str = ""  # of the call
    signature: str = ""
    item: str = ""  # the id of a Responses item
    message: int = -1  # the index in the history; -1 for what stands before it


def read(dialect: str, body: Json) -> list[Part]:
    field, system, reader = _READERS[dialect]
    parts = [Part("tools", "other", _spelled(tool)) for tool in body.get("toolConfig", body).get("tools") or ()]
    parts += _content("system", body.get(system))
    history = body[field]
    for index, message in enumerate([{"role": "user", "content": history}] if isinstance(history, str) else history):
        role: str = message.get("role", "user")
        role = {"assistant": "model", "developer": "system"}.get(role, role)
        parts += (part._replace(message=index) for part in reader(role, message))
    return parts


def _spelled(value: Any) -> str:
    if isinstance(value, dict):
        value = {name: child for name, child in value.items() if name not in _MOVABLE}
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, sort_keys=True)


def _content(role: str, content: Any) -> Iterator[Part]:
    if isinstance(content, dict):
        content = content.get("parts", [content])
    for piece in [{"text": content}] if isinstance(content, str) else content or ():
        if "cachePoint" in piece:
            continue
        if "text" in piece:
            yield Part(role, "text", piece["text"])
        else:
            is_media = piece.get("type") in _MEDIA or bool(
                piece.keys() & {"inlineData", "fileData", "image", "document"}
            )
            yield Part(role, "media" if is_media else "other", _spelled(piece))


def _result(role: str, id: str, content: Any) -> Iterator[Part]:
    pieces = list(_content(role, content))
    yield Part(role, "result", "\n".join(piece.text for piece in pieces if piece.kind != "media"), id)
    yield from (piece._replace(id=id) for piece in pieces if piece.kind == "media")


def _anthropic(role: str, message: Json) -> Iterator[Part]:
    content = message["content"]
    for block in [{"text": content}] if isinstance(content, str) else content:
        match block.get("type"):
            case "tool_use":
                yield Part(role, "call", f"{block['name']} {_spelled(block['input'])}", block["id"])
            case "tool_result":
                yield from _result(role, block["tool_use_id"], block.get("content"))
            case "thinking":
                yield Part(role, "thinking", block["thinking"], signature=block["signature"])
            case _:
                yield from _content(role, [block])


def _chat(role: str, message: Json) -> Iterator[Part]:
    if role == "tool":
        yield from _result(role, message["tool_call_id"], message["content"])
        return
    yield from _content(role, message.get("content"))
    for call in message.get("tool_calls") or ():
        yield Part(role, "call", f"{call['function']['name']} {call['function']['arguments']}", call["id"])


def _responses(role: str, item: Json) -> Iterator[Part]:
    id = item.get("id") or ""
    match item.get("type", "message"):
        case "message":
            yield from (part._replace(item=id) for part in _content(role, item["content"]))
        case "function_call" | "custom_tool_call":
            arguments = item.get("arguments", item.get("input"))
            yield Part("model", "call", f"{item['name']} {arguments}", item["call_id"], item=id)
        case "function_call_output" | "custom_tool_call_output":
            yield from _result("tool", item["call_id"], item["output"])
        case "reasoning":
            yield Part("model", "thinking", "", signature=item.get("encrypted_content") or "", item=id)
        case _:
            yield Part("system", "other", _spelled(item))


def _gemini(role: str, content: Json) -> Iterator[Part]:
    for part in content["parts"]:
        if call := part.get("functionCall"):
            text = f"{call['name']} {_spelled(call.get('args', {}))}"
            yield Part(role, "call", text, call.get("id") or call["name"], part.get("thoughtSignature", ""))
        elif answer := part.get("functionResponse"):
            pieces = [{"text": _spelled(value)} for value in answer["response"].values()] + answer.get("parts", [])
            yield from _result(role, answer.get("id") or answer["name"], pieces)
        else:
            yield from _content(role, [part])


def _converse(role: str, message: Json) -> Iterator[Part]:
    for block in message["content"]:
        match block:
            case {"toolUse": call}:
                yield Part(role, "call", f"{call['name']} {_spelled(call['input'])}", call["toolUseId"])
            case {"toolResult": answer}:
                yield from _result(role, answer["toolUseId"], answer["content"])
            case {"reasoningContent": {"reasoningText": thought}}:
                yield Part(role, "thinking", thought["text"], signature=thought["signature"])
            case _:
                yield from _content(role, [block])


def _ollama(role: str, message: Json) -> Iterator[Part]:
    """Calls and results have no ids, so they are paired by their tool."""
    if not isinstance(text := message.get("content") or "", str):
        raise TypeError("content must be a string")
    id = message.get("tool_name", "")
    if text or role == "tool":
        yield Part(role, "result" if role == "tool" else "text", text, id)
    yield from (Part(role, "media", image, id) for image in message.get("images") or ())
    for call in message.get("tool_calls") or ():
        name = call["function"]["name"]
        yield Part(role, "call", f"{name} {_spelled(call['function']['arguments'])}", name)


_READERS: dict[str, tuple[str, str, Callable[[str, Json], Iterator[Part]]]] = {
    "anthropic": ("messages", "system", _anthropic),
    "chat": ("messages", "system", _chat),
    "responses": ("input", "instructions", _responses),
    "gemini": ("contents", "systemInstruction", _gemini),
    "converse": ("messages", "system", _converse),
    "ollama": ("messages", "system", _ollama),
}

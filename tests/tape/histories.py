"""The same small requests in every dialect."""

import json

PATHS = {
    "anthropic": "/v1/messages",
    "chat": "/v1/chat/completions",
    "responses": "/v1/responses",
    "gemini": "/v1beta/models/gemini-3-pro:generateContent",
    "ollama": "/api/chat",
    "converse": "/model/m/converse",
}


def request(dialect="chat", user="Go.", system="Be brief.", calls=(), results=(), **fields):
    """`calls` holds each call's id and arguments, and `results` each result's id and text."""
    return PATHS[dialect], _BODIES[dialect](user, system, calls, results) | fields


def output(text, dialect="chat", **more):
    return request(dialect, calls=[("a", {})], results=[("a", text)], **more)


def _anthropic(user, system, calls, results):
    said = [{"type": "tool_use", "id": id, "name": "run", "input": arguments} for id, arguments in calls]
    answered = [{"type": "tool_result", "tool_use_id": id, "content": text} for id, text in results]
    turns = [{"role": "assistant", "content": said}, {"role": "user", "content": answered}] if calls else []
    return {"model": "m", "system": system, "messages": [{"role": "user", "content": user}, *turns]}


def _chat(user, system, calls, results, spell=json.dumps):
    said = [{"id": id, "function": {"name": "run", "arguments": spell(arguments)}} for id, arguments in calls]
    turns = [{"role": "assistant", "tool_calls": said}] if calls else []
    turns += [{"role": "tool", "tool_call_id": id, "content": text} for id, text in results]
    return {
        "model": "m",
        "messages": [{"role": "system", "content": system}, {"role": "user", "content": user}, *turns],
    }


def _responses(user, system, calls, results):
    items = [{"type": "function_call", "call_id": id, "name": "run", "arguments": json.dumps(a)} for id, a in calls]
    items += [{"type": "function_call_output", "id": f"o{id}", "call_id": id, "output": text} for id, text in results]
    return {"model": "m", "instructions": system, "input": [{"role": "user", "content": user}, *items]}


def _gemini(user, system, calls, results):
    said = [{"functionCall": {"id": id, "name": "run", "args": arguments}} for id, arguments in calls]
    answered = [{"functionResponse": {"id": id, "name": "run", "response": {"output": text}}} for id, text in results]
    turns = [{"role": "model", "parts": said}, {"role": "user", "parts": answered}] if calls else []
    opening = {"role": "user", "parts": [{"text": user}]}
    return {"systemInstruction": {"parts": [{"text": system}]}, "contents": [opening, *turns]}


def _converse(user, system, calls, results):
    said = [{"toolUse": {"toolUseId": id, "name": "run", "input": arguments}} for id, arguments in calls]
    answered = [{"toolResult": {"toolUseId": id, "content": [{"text": text}]}} for id, text in results]
    turns = [{"role": "assistant", "content": said}, {"role": "user", "content": answered}] if calls else []
    return {"system": [{"text": system}], "messages": [{"role": "user", "content": [{"text": user}]}, *turns]}


_BODIES = {
    "anthropic": _anthropic,
    "chat": _chat,
    "responses": _responses,
    "gemini": _gemini,
    "ollama": lambda *parts: _chat(*parts, spell=dict),
    "converse": _converse,
}

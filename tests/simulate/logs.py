"""A generated conversation, as each client would have logged it."""

import json
from datetime import UTC, datetime, timedelta

START = datetime(2027, 1, 1, tzinfo=UTC)
MODEL = "claude-sonnet-4-5"


def _stamp(number, gap_s):
    return (START + timedelta(seconds=number * gap_s)).isoformat()


def claude_rows(turns, gap_s=5):
    rows = [{"type": "summary", "summary": "Fixing tests", "leafUuid": "none"}]

    def add(number, kind, content, **more):
        message = {"role": kind, "content": content, **more}
        place = {"uuid": f"row-{len(rows)}", "parentUuid": rows[-1].get("uuid"), "isSidechain": False}
        rows.append({"type": kind, **place, "timestamp": _stamp(number, gap_s), "message": message})

    for number, turn in enumerate(turns):
        if turn.user:
            add(number, "user", turn.user)
        calls = _calls(number, turn)
        uses = [{"type": "tool_use", "id": id, "name": c.tool, "input": c.arguments} for id, c in calls.items()]
        for block in ({"type": "text", "text": turn.prose}, *uses):
            add(number, "assistant", [block], id=f"msg_{number}", model=MODEL)
        for id, call in calls.items():
            add(number, "user", [{"type": "tool_result", "tool_use_id": id, "content": call.result}])
    return rows


def codex_rows(turns, gap_s=5):
    rows = [
        {"type": "session_meta", "payload": {"base_instructions": {"text": "You are Codex."}}},
        {"type": "turn_context", "payload": {"model": "gpt-5"}},
    ]
    for number, turn in enumerate(turns):
        items = [_message("user", "input_text", turn.user)] if turn.user else []
        items.append(_message("assistant", "output_text", turn.prose))
        calls = _calls(number, turn)
        for id, call in calls.items():
            arguments = json.dumps(call.arguments)
            items.append({"type": "function_call", "call_id": id, "name": call.tool, "arguments": arguments})
        items += [{"type": "function_call_output", "call_id": id, "output": c.result} for id, c in calls.items()]
        rows += [{"type": "response_item", "timestamp": _stamp(number, gap_s), "payload": item} for item in items]
        rows.append({"type": "event_msg", "payload": {"type": "token_count", "info": None}})
    return rows


def pi_rows(turns, gap_s=5):
    rows = [{"type": "session", "version": 3, "id": "session"}]

    def add(number, **message):
        place = {"id": f"row-{len(rows)}", "parentId": rows[-1]["id"] if rows[1:] else None}
        rows.append({"type": "message", **place, "timestamp": _stamp(number, gap_s), "message": message})

    add(0, role="system", content="", sections={"preamble": "You are pi."}, toolsAdded=[{"name": "Read"}])
    for number, turn in enumerate(turns):
        if turn.user:
            add(number, role="user", content=turn.user)
        calls = _calls(number, turn)
        asked = [{"type": "toolCall", "id": id, "name": c.tool, "arguments": c.arguments} for id, c in calls.items()]
        add(number, role="assistant", content=[_text(turn.prose), *asked], model=MODEL, stopReason="stop")
        for id, call in calls.items():
            add(number, role="toolResult", toolCallId=id, content=[_text(call.result)], isError=call.error)
    return rows


def qwen_rows(turns, gap_s=5):
    rows = []

    def add(number, kind, **fields):
        place = {"uuid": f"row-{len(rows)}", "parentUuid": rows[-1]["uuid"] if rows else None}
        rows.append({**place, "type": kind, "timestamp": _stamp(number, gap_s), **fields})

    for number, turn in enumerate(turns):
        if turn.user:
            add(number, "user", message={"role": "user", "parts": [{"text": turn.user}]})
        add(number, "system", subtype="ui_telemetry", systemPayload={"uiEvent": {}})
        calls = _calls(number, turn)
        asked = [{"functionCall": {"id": id, "name": c.tool, "args": c.arguments}} for id, c in calls.items()]
        add(number, "assistant", model=MODEL, message={"role": "model", "parts": [{"text": turn.prose}, *asked]})
        for id, call in calls.items():
            add(number, "tool_result", message={"role": "user", "parts": [_response(id, call)]})
    return rows


def gemini_document(turns, gap_s=5):
    messages = []
    for number, turn in enumerate(turns):
        if turn.user:
            messages.append({"id": f"user-{number}", "type": "user", "content": turn.user})
        calls = [
            {"id": id, "name": call.tool, "args": call.arguments, "result": [_response(id, call)]}
            for id, call in _calls(number, turn).items()
        ]
        reply = {"id": f"reply-{number}", "type": "gemini", "content": turn.prose, "model": MODEL, "toolCalls": calls}
        messages += [reply | {"timestamp": _stamp(number, gap_s)}, {"id": f"info-{number}", "type": "info"}]
    return [{"sessionId": "session", "projectHash": "0", "messages": messages}]


def gemini_rows(turns, gap_s=5):
    """Each reply is written before and after its calls have run, and their results once more as the user's."""
    rows = [{"sessionId": "session", "projectHash": "0"}]
    for message in gemini_document(turns, gap_s)[0]["messages"]:
        rows += [message | {"toolCalls": []}, {"$set": {"lastUpdated": "now"}}, message]
        if results := [call["result"][0] for call in message.get("toolCalls", ())]:
            rows.append({"id": f"results-{len(rows)}", "type": "user", "content": results})
    return rows


def cline_document(turns, gap_s=5):
    messages = []
    for number, turn in enumerate(turns):
        when, calls = {"ts": int((START.timestamp() + number * gap_s) * 1000)}, _calls(number, turn)
        if turn.user:
            messages.append({"role": "user", "content": [_text(turn.user)], **when})
            messages.append({"role": "assistant", "content": [_text("Retrying")], "metadata": {"displayOnly": True}})
        uses = [{"type": "tool_use", "id": id, "name": c.tool, "input": c.arguments} for id, c in calls.items()]
        messages.append(
            {"role": "assistant", "content": [_text(turn.prose), *uses], "modelInfo": {"id": MODEL}, **when}
        )
        for id, call in calls.items():
            result = {"type": "tool_result", "tool_use_id": id, "content": [{"result": call.result, "success": True}]}
            messages.append({"role": "user", "content": [result], **when})
    return [{"version": 1, "sessionId": "session", "system_prompt": "You are Cline.", "messages": messages}]


def cline_3_document(turns, gap_s=5):
    """A bare list, with calls as XML and output in the user's messages."""
    details, messages, said = _text("<environment_details>\n# Current Mode\nACT MODE\n</environment_details>"), [], []
    for turn in turns:
        said += [_text(f"<task>\n{turn.user}\n</task>")] if turn.user else []
        asked = "".join(f"\n<read_file>\n<path>{call.arguments}</path>\n</read_file>" for call in turn.calls)
        messages.append({"role": "user", "content": [*said, details]})
        messages.append({"role": "assistant", "content": [_text(turn.prose + asked)], "modelInfo": {"modelId": MODEL}})
        said = [_text(f"[read_file for 'part'] Result:\n{call.result}") for call in turn.calls]
    return [messages]


def mini_document(turns, gap_s=5):
    messages = [{"role": "system", "content": "You are a helpful assistant."}]
    for number, turn in enumerate(turns):
        messages += [{"role": "user", "content": turn.user}] if turn.user else []
        calls = _calls(number, turn)
        asked = [
            {"id": id, "type": "function", "function": {"name": call.tool, "arguments": json.dumps(call.arguments)}}
            for id, call in calls.items()
        ]
        extra = {"response": {"model": MODEL}, "timestamp": START.timestamp() + number * gap_s}
        messages.append({"role": "assistant", "content": turn.prose, "tool_calls": asked or None, "extra": extra})
        for id, call in calls.items():
            messages.append({"role": "tool", "tool_call_id": id, "content": call.result, "extra": {"raw": call.result}})
    return [{"trajectory_format": "mini-swe-agent-1.1", "messages": [*messages, {"role": "exit", "content": ""}]}]


def _calls(number, turn):
    return {f"call_{number}_{index}": call for index, call in enumerate(turn.calls)}


def _text(text):
    return {"type": "text", "text": text}


def _response(id, call):
    return {"functionResponse": {"id": id, "name": call.tool, "response": {"output": call.result}}}


def _message(role, kind, text):
    return {"type": "message", "role": role, "content": [{"type": kind, "text": text}]}


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


WRITERS = {
    claude_rows: "Claude Code",
    codex_rows: "Codex",
    pi_rows: "pi",
    qwen_rows: "Qwen Code",
    gemini_rows: "Gemini CLI",
    gemini_document: "Gemini CLI",
    cline_document: "Cline",
    cline_3_document: "Cline",
    mini_document: "mini-swe-agent",
}

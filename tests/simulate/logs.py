"""A generated conversation, as each client would have logged it."""

import json
from datetime import UTC, datetime, timedelta

START = datetime(2027, 1, 1, tzinfo=UTC)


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
        calls = {f"toolu_{number}_{index}": call for index, call in enumerate(turn.calls)}
        uses = [{"type": "tool_use", "id": id, "name": c.tool, "input": c.arguments} for id, c in calls.items()]
        for block in ({"type": "text", "text": turn.prose}, *uses):
            add(number, "assistant", [block], id=f"msg_{number}", model="claude-sonnet-4-5")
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
        calls = {f"call_{number}_{index}": call for index, call in enumerate(turn.calls)}
        for id, call in calls.items():
            arguments = json.dumps(call.arguments)
            items.append({"type": "function_call", "call_id": id, "name": call.tool, "arguments": arguments})
        items += [{"type": "function_call_output", "call_id": id, "output": c.result} for id, c in calls.items()]
        rows += [{"type": "response_item", "timestamp": _stamp(number, gap_s), "payload": item} for item in items]
        rows.append({"type": "event_msg", "payload": {"type": "token_count", "info": None}})
    return rows


def _message(role, kind, text):
    return {"type": "message", "role": role, "content": [{"type": kind, "text": text}]}


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)

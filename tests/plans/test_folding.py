"""Chapters as each dialect carries them, and media that leave for the archive."""

import base64
import json
import random

import pytest

from reefline.testing.standin import DIALECTS, Agent, coding_session
from tests.harness import journal, marker_ids, post

RULE = "From now on, never touch the migrations folder."


def picture(dialect, seed):
    data = base64.b64encode(random.Random(seed).randbytes(60_000)).decode()
    return {
        "anthropic": {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}},
        "chat": {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}},
        "responses": {"type": "input_image", "image_url": f"data:image/png;base64,{data}"},
        "gemini": {"inlineData": {"mimeType": "image/png", "data": data}},
    }[dialect]


@pytest.mark.parametrize("dialect", ["anthropic", "chat", "responses"])
async def test_a_standing_instruction_keeps_its_role_and_place_when_its_step_folds(provider, proxy, http, dialect):
    turns = coding_session(121)
    agent = Agent(dialect, turns, (await proxy(window=8000)).url)
    body = json.loads(agent.body(120))
    history = body.get("messages") or body["input"]
    second = next(turn.user for turn in turns[1:] if turn.user)
    after = next(number for number, message in enumerate(history) if second in json.dumps(message))
    history.insert(after + 1, {"role": "system", "content": RULE})
    assert (await post(http, agent, body))[0] == 200
    [got] = provider.requests
    said = [(part.role, part.text) for part in got.parts if part.kind == "text" and part.role != "model"]
    wanted = [("user", turn.user) for turn in turns if turn.user]
    wanted.insert(2, ("system", RULE))
    assert [entry for entry in said if entry in wanted] == wanted
    assert said[1:] == wanted, "nothing else is in the user's or the system's role"
    assert sum(part.kind == "call" for part in got.parts) < 30


async def test_a_named_speaker_keeps_the_name(provider, proxy, http):
    agent = Agent("chat", coding_session(121), (await proxy(window=8000)).url)
    body = json.loads(agent.body(120))
    users = [message for message in body["messages"] if message["role"] == "user"]
    for number, message in enumerate(users):
        message["name"] = f"speaker_{number}"
    assert (await post(http, agent, body))[0] == 200
    assert [message for message in provider.requests[0].json["messages"] if "name" in message] == users


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_old_screenshots_leave_when_the_limit_is_on_bytes(provider, proxy, http, dialect):
    provider.max_bytes, provider.strict, server = 700_000, False, await proxy(window=500_000)
    agent, pictures = Agent(dialect, [], server.url, stream=False), [picture(dialect, seed) for seed in range(12)]
    call = {"id": "c", "name": "screenshot"}
    step = {
        "anthropic": lambda shot: [
            {"role": "assistant", "content": [{"type": "tool_use", **call, "input": {}}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": [shot]}]},
        ],
        "chat": lambda shot: [
            {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "screenshot", "arguments": "{}"}}]},
            {"role": "tool", "tool_call_id": "c", "content": [shot]},
        ],
        "responses": lambda shot: [
            {"type": "function_call", "call_id": "c", "name": "screenshot", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "c", "output": [shot]},
        ],
        "gemini": lambda shot: [
            {"role": "model", "parts": [{"functionCall": {**call, "args": {}}}]},
            {"role": "user", "parts": [{"functionResponse": {**call, "response": {}, "parts": [shot]}}]},
        ],
    }[dialect]
    body = json.loads(Agent(dialect, coding_session(1), stream=False).body(0))
    list(body.values())[-1].extend(message for shot in pictures for message in step(shot))
    assert (await post(http, agent, body))[0] == 200
    sent = provider.requests[-1].body.decode()
    assert json.dumps(pictures[-1]) in sent or json.dumps(pictures[-1], separators=(",", ":")) in sent
    archived = [await server.store.archive.original(id) for id in marker_ids(sent)]
    assert pictures[0] in [json.loads(original.text) for original in archived if original.kind == "media"]
    assert [(record.outcome, record.overflows) for record in await journal(server)] == [("relieved", 1)]

"""Every shape of tool result: its text is cut, and all that stands beside it stays."""

import json

import pytest
from aiohttp import web

from reefline.testing.standin import Agent
from tests.harness import journal, marker_ids, post

BIG = "<BIG>"
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "aGk="}}


def anthropic(*results):
    call = {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "run", "input": {}}]}
    return [call, {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", **r} for r in results]}]


def responses(kind, arguments, *outputs):
    return [{"type": kind, "call_id": "c", **arguments}, *({"type": f"{kind}_output", **output} for output in outputs)]


def gemini(response, key="function{}".format):
    call = {key("Call"): {"name": "run", "args": {}}, "thoughtSignature": "c2ln"}
    return [
        {"role": "model", "parts": [call]},
        {"role": "user", "parts": [{key("Response"): {"name": "run", **response}}]},
    ]


CHAT_CALL = {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "run", "arguments": "{}"}}]}
SHAPES = {
    "anthropic": [
        anthropic({"content": BIG, "is_error": True, "toolset_name": "t", "cache_control": {"type": "ephemeral"}}),
        anthropic({"content": [{"type": "text", "text": BIG}, IMAGE, {"type": "browser_state", "url": "u"}]}),
        anthropic({"content": BIG, "status": "running"}, {"content": BIG}, {}),
    ],
    "chat": [
        [CHAT_CALL, {"role": "tool", "tool_call_id": "c", "content": BIG}],
        [CHAT_CALL, {"role": "tool", "tool_call_id": "c", "content": [{"type": "text", "text": BIG}]}],
        [{"role": "assistant", "function_call": {"name": "run"}}, {"role": "function", "name": "run", "content": BIG}],
    ],
    "responses": [
        responses("function_call", {"name": "run", "arguments": "{}"}, {"call_id": "c", "output": BIG}),
        responses(
            "custom_tool_call",
            {"name": "exec", "input": "text(1)"},
            {"call_id": "c", "output": [{"type": "input_text", "text": "done"}, {"type": "input_text", "text": BIG}]},
            {"call_id": "c", "output": BIG},
        ),
        responses(
            "shell_call",
            {"action": {"commands": ["make"]}},
            {"call_id": "c", "output": [{"stdout": BIG, "stderr": BIG, "outcome": {"type": "exit", "exit_code": 2}}]},
        ),
        responses("local_shell_call", {"action": {"command": ["make"]}}, {"id": "c", "output": BIG}),
        responses("apply_patch_call", {"operation": {}}, {"call_id": "c", "output": BIG, "status": "failed"}),
    ],
    "gemini": [
        gemini({"response": {"output": BIG, "exit_code": 3}}),
        gemini({"response": {"error": BIG}}, lambda name: f"function_{name.lower()}"),
    ],
}


def request(dialect, step):
    """A step, and enough small talk after it that it is old. Each BIG becomes a long text of its own."""
    agent = Agent(dialect, [], stream=False)

    def said(role, text):
        if dialect == "gemini":
            return {"role": role.replace("assistant", "model"), "parts": [{"text": text}]}
        return {"role": role, "content": text}

    field = {"responses": "input", "gemini": "contents"}.get(dialect, "messages")
    talk = [said(role, f"Turn {n}.") for n in range(4) for role in ("assistant", "user")]
    text, number = json.dumps(agent.envelope | {field: [said("user", "Build it."), *step, *talk]}), 0
    while BIG in text:
        number += 1
        text = text.replace(BIG, "\\n".join(f"part {number} built unit_{n} in {n % 17} ms" for n in range(900)), 1)
    return agent, text


def differences(before, after):
    if isinstance(before, dict):
        assert list(before) == list(after)
        return [pair for name in before for pair in differences(before[name], after[name])]
    if isinstance(before, list):
        return [pair for old, new in zip(before, after, strict=True) for pair in differences(old, new)]
    return [] if before == after else [(before, after)]


@pytest.fixture
async def server(provider, proxy):
    async def accept(got, request):
        return web.json_response({})

    provider.hook = accept
    return await proxy(window=12_000)


@pytest.mark.parametrize(("dialect", "step"), [(name, step) for name, steps in SHAPES.items() for step in steps])
async def test_only_the_text_of_a_result_changes(provider, server, http, dialect, step):
    agent, text = request(dialect, step)
    agent.url = server.url
    await post(http, agent, text.encode())
    changed = differences(json.loads(text), provider.requests[0].json)
    assert len(changed) == json.dumps(step).count(BIG)
    for before, after in changed:
        [id] = marker_ids(after)
        assert (await server.store.archive.original(id)).text == before and len(after) < len(before)


async def test_a_structured_gemini_response_stays_an_object(provider, server, http):
    agent, text = request("gemini", gemini({"response": {"rows": [{"log": BIG}]}}))
    agent.url = server.url
    await post(http, agent, text.encode())
    response = provider.requests[0].json["contents"][2]["parts"][0]["functionResponse"]["response"]
    [id] = marker_ids(response["output"])
    original = json.loads(text)["contents"][2]["parts"][0]["functionResponse"]["response"]
    assert json.loads((await server.store.archive.original(id)).text) == original


@pytest.mark.parametrize("kind", ["tool_reference", "search_result"])
async def test_results_that_cannot_be_mixed_with_a_marker_stay(provider, server, http, kind):
    agent, text = request("anthropic", anthropic({"content": [{"type": kind, "text": BIG}]}))
    agent.url = server.url
    await post(http, agent, text.encode())
    assert provider.requests[0].body == text.encode()
    assert (await journal(server))[0].reason == "nothing-to-cut"


async def test_numbers_and_lone_surrogates_keep_their_spelling_in_a_message_that_is_cut(provider, server, http):
    odd = b'[1.10,1e2,1e999,-0,%s,"\\ud83d"]' % (b"9" * 5000)
    agent, text = request("anthropic", anthropic({"content": BIG, "extra": "ODD"}))
    agent.url = server.url
    await post(http, agent, text.encode().replace(b'"ODD"', odd))
    assert odd in provider.requests[0].body and b"reef:" in provider.requests[0].body

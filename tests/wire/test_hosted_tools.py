"""Histories full of the newer block types are made to fit, and stay whole where a provider would check."""

import json

import pytest
from aiohttp import web

from reefline.testing.standin import Agent
from tests.harness import journal, post
from tests.wire.examples import DOCUMENT, MCP, URL, says

STEPS = 150


def log(n):
    return "\n".join(f"step {n} checked unit_{line} in {line * n % 97} ms" for line in range(25))


def text(words):
    return {"type": "text", "text": words}


def client_tool(n, *content):
    call = {"type": "tool_use", "id": f"c{n}", "name": "look", "input": {"n": n}}
    result = {"type": "tool_result", "tool_use_id": f"c{n}", "content": list(content)}
    return [says("assistant", text(log(-n)), call), says("user", result)]


def hosted_mcp(n):
    call = {"type": "mcp_tool_use", "id": f"m{n}", "name": "find", "server_name": "docs", "input": {}}
    said, answer = client_tool(n, text("Fine."))
    said["content"][:0] = [call, {"type": "mcp_tool_result", "tool_use_id": f"m{n}", "content": [text(log(n))]}]
    return [said, answer]


def function(n):
    call = {"type": "function_call", "call_id": f"f{n}", "name": "look", "arguments": json.dumps({"log": log(-n)})}
    return [call, {"type": "function_call_output", "call_id": f"f{n}", "output": log(n)}]


def approved(n):
    return [
        {"type": "mcp_approval_request", "id": f"r{n}", **MCP},
        {"type": "mcp_approval_response", "approval_request_id": f"r{n}", "approve": True},
        {"type": "mcp_call", "id": f"m{n}", **MCP, "approval_request_id": f"r{n}", "output": log(n)},
        *function(n),
    ]


def computer(n):
    screenshot = {"type": "computer_screenshot", "image_url": URL}
    return [
        {"type": "reasoning", "id": f"rs_{n}", "summary": [text(log(n))]},
        {"type": "computer_call", "call_id": f"c{n}", "action": {"type": "click", "x": n}},
        {"type": "computer_call_output", "call_id": f"c{n}", "output": screenshot},
    ]


def found(n):
    return {"type": "search_result", "title": "Notes", "source": f"kb/{n}", "content": [text(log(n))]}


HISTORIES = {
    "browser": ("anthropic", lambda n: client_tool(n, text(log(n)), {"type": "browser_state", "tabs": [{"id": n}]})),
    "search": ("anthropic", lambda n: client_tool(n, found(n))),
    "anthropic-mcp": ("anthropic", hosted_mcp),
    "responses-mcp": (
        "responses",
        lambda n: [{"type": "mcp_call", "id": f"m{n}", **MCP, "output": log(n)}, *function(n)],
    ),
    "approvals": ("responses", approved),
    "computer": ("responses", computer),
    "references": ("responses", lambda n: [{"type": "item_reference", "id": f"rs_{n}"}, *function(n)]),
}


@pytest.fixture
async def relieved(provider, proxy, http):
    async def accept(got, request):
        return web.json_response({})

    provider.hook, server = accept, await proxy(window=16_000)

    async def send(dialect, history):
        agent, field = Agent(dialect, [], server.url, stream=False), "input" if dialect == "responses" else "messages"
        await post(http, agent, agent.envelope | {field: [{"role": "user", "content": "Check it all."}, *history]})
        [record] = await journal(server)
        assert (record.outcome, record.fault) == ("relieved", "") and record.tokens_out < 16_000
        return provider.requests[0].json[field]

    return send


def links(value):
    """How often each id is named, by calls and by what answers them."""
    if isinstance(value, dict):
        own = [value.get(name) for name in ("call_id", "tool_use_id", "approval_request_id")]
        own += [value["id"]] if value.get("type", "").endswith(("tool_use", "approval_request")) else []
        return [*filter(None, own), *links(list(value.values()))]
    return [id for each in value for id in links(each)] if isinstance(value, list) else []


@pytest.mark.parametrize(("dialect", "step"), HISTORIES.values(), ids=HISTORIES)
async def test_old_steps_fold_whole(relieved, dialect, step):
    history = [message for n in range(1, STEPS) for message in step(n)]
    sent = await relieved(dialect, history)
    before, after = links(history), links(sent)
    assert len(sent) < len(history) / 2 and sent[-1] == history[-1]
    assert [id for id in after if after.count(id) != before.count(id)] == []


async def test_a_change_of_settings_outlives_its_step(relieved):
    effort, steps = (
        says("system", output_config={"effort": "max"}),
        [client_tool(n, text(log(n))) for n in range(STEPS)],
    )
    steps[5].append(effort)
    assert effort in await relieved("anthropic", [message for step in steps for message in step])


async def test_no_citation_points_past_a_document_that_has_gone(relieved):
    steps = [client_tool(n, DOCUMENT | {"source": DOCUMENT["source"] | {"data": log(n)}}) for n in range(STEPS)]
    steps[-1][0]["content"][0]["citations"] = [{"type": "char_location", "document_index": STEPS - 2}]
    sent = await relieved("anthropic", [message for step in steps for message in step])
    assert sent[-2]["content"][0] == text(log(1 - STEPS))

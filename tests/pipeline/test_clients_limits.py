"""Relief comes before the client's own compaction."""

import json

import pytest

from reefline.testing.standin import Agent, Turn, coding_session
from tests.harness import journal, post

TURNS = coding_session(70)
CLAUDE_CODE = {"user-agent": "claude-cli/2.1.0 (external, cli)", "x-claude-code-session-id": "one"}
SUMMARY = "This session is being continued from a previous conversation that ran out of context."


@pytest.mark.parametrize(
    ("dialect", "model", "headers", "agent", "compacts_at"),
    [
        ("anthropic", "claude-sonnet-4-6", CLAUDE_CODE, "claude-code", 167_000),
        ("anthropic", "claude-opus-5-6", CLAUDE_CODE, "claude-code", 360_000),
        ("responses", "gpt-6.3-astra", {"originator": "codex_exec"}, "codex", 240_000),
        ("gemini", "gemini-3.1-pro", {"user-agent": "GeminiCLI/0.72.0"}, "gemini-cli", 524_288),
    ],
)
async def test_the_usage_never_reaches_the_clients_point(provider, proxy, dialect, model, headers, agent, compacts_at):
    server = await proxy()
    client = Agent(dialect, TURNS, server.url, model=model, headers=headers)
    provider.scale = 1.5 * compacts_at / len(client.body(69))
    assert not any(exchange.error for exchange in await client.play())
    records = await journal(server)
    assert 0.6 * compacts_at < max(got.tokens for got in provider.requests) < 0.95 * compacts_at
    assert (records[-1].agent, records[-1].trigger_source, records[-1].compacts_at) == (agent, "client", compacts_at)


@pytest.mark.parametrize(
    ("settings", "trigger", "source"),
    [
        ({"compacts_at": 50_000}, 42_500, "client"),
        ({"compacts_at": 0.5}, 85_000, "client"),
        ({"trigger": 0.5}, 500_000, "setting"),
    ],
)
async def test_the_users_own_setting_outranks_the_table(proxy, settings, trigger, source):
    server = await proxy(**settings)
    await Agent("anthropic", TURNS, server.url, model="claude-sonnet-4-6", headers=CLAUDE_CODE).step()
    assert [(record.trigger, record.trigger_source) for record in await journal(server)] == [(trigger, source)]


@pytest.mark.parametrize("typed", [False, True])
@pytest.mark.parametrize("seen_asking", [False, True])
async def test_an_early_compaction_is_noticed_and_heeded_unless_a_person_asked(
    provider, proxy, http, seen_asking, typed
):
    provider.scale, provider.thinking, server = 0.6, False, await proxy()
    client = Agent("anthropic", TURNS, server.url, model="claude-opus-5-6", headers=CLAUDE_CODE).fork(60)
    await client.play(62)
    point = provider.requests[-1].tokens
    if seen_asking:
        body = json.loads(client.body(62))
        instruction = {"type": "text", "text": "CRITICAL: Respond with TEXT ONLY."}
        if typed:
            body["messages"] += [{"role": "assistant", "content": "Done."}, {"role": "user", "content": []}]
        body["messages"][-1]["content"].append(instruction)
        await post(http, client, body)
    opening = SUMMARY + typed * "<command-name>/compact</command-name>"
    await server.pipeline.drain()
    await client.fork(0, [Turn("Carrying on.", user=opening)]).step()
    await server.pipeline.drain()
    later = CLAUDE_CODE | {"x-claude-code-session-id": "two"}
    await Agent("anthropic", TURNS, server.url, model="claude-opus-5-6", headers=later).step()
    records = await journal(server)
    assert sum(record.client_compacted for record in records) == 1
    assert (records[-1].trigger_source, records[-1].compacts_at) == (
        ("client", 360_000) if typed else ("client-seen", point)
    )


async def test_a_conversation_is_named_by_its_agent_folder_and_session(proxy):
    server, system = (
        await proxy(),
        "You are an agent.\n - Primary working directory: /home/ann/shop\n - Platform: linux",
    )
    await Agent("anthropic", TURNS, server.url, system=system, headers=CLAUDE_CODE).play(2)
    assert {(each.agent, each.project, each.session) for each in await journal(server)} == {
        ("claude-code", "shop", "one")
    }


@pytest.mark.parametrize(("model", "deep"), [("gpt-4o", True), ("mistral-large-latest", True), ("my-own-model", False)])
async def test_a_model_with_a_price_is_cut_deeper(provider, proxy, model, deep):
    for prefer in ("auto", "cost" if deep else "context"):
        server = await proxy(window=20_000, prefer=prefer, shadow=True, callers={prefer: "t" * 16})
        await Agent("chat", TURNS, server.url, model=model).fork(69).step()
        records = await journal(server)
    automatic, chosen = records
    assert automatic.outcome == "relieved" and automatic.tokens_out == pytest.approx(chosen.tokens_out, rel=0.1)

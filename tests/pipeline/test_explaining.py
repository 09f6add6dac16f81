"""Refusals, `reefline explain` and `reefline handoff`."""

import json

import pytest

from reefline.testing.standin import DIALECTS, Agent, Turn, coding_session
from tests.harness import journal, marker_ids, running_proxy

ESSAY = "Here is the whole specification. " * 2000


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_a_refusal_says_why_in_the_message_the_journal_and_explain(provider, proxy, command, dialect):
    server = await proxy(window=12_000)
    turns = coding_session(12)
    agent = Agent(dialect, [*turns[:11], turns[11]._replace(user=ESSAY)], server.url)
    last = (await agent.play())[-1]
    assert len(provider.requests) == 11 and last.status == (200 if dialect == "responses" else 400)
    record = (await journal(server))[-1]
    diagnosis = record.diagnosis
    assert (record.outcome, record.reason, record.reserved) == ("refused", "over-window", 1024)
    shares = (diagnosis.system, diagnosis.tools, diagnosis.user, diagnosis.pinned, diagnosis.other)
    assert sum(shares) == pytest.approx(record.tokens_out, abs=3) and diagnosis.user > 0.9 * record.tokens_out
    assert "Put long text in a file" in diagnosis.fix and "prompt is too long" in last.error
    code, explained, _ = await command("explain")
    for fact in ("12,000 tokens (config)", "1,024 reserved", f"{record.bytes_in:,} bytes", "user turns", diagnosis.fix):
        assert code == 0 and fact in explained and fact in last.error
    assert all(step.stopped in explained for step in record.steps) and diagnosis.largest[0].name in explained

    retried = agent.fork(11, turns[11:])
    assert (await retried.step()).error == "" and provider.requests[-1].body == retried.body(11)


async def test_the_fix_names_the_share_that_is_in_the_way(proxy):
    agent = Agent("anthropic", [Turn("Hello.", user="Hi")], (await proxy(window=12_000)).url)
    agent.envelope["tools"] = [{"name": "huge", "description": ESSAY, "input_schema": {}}]
    assert "Fix: Offer the model fewer tools" in (await agent.step()).error


async def test_explain_takes_any_request_and_defaults_to_the_last_relief(proxy, command):
    assert await command("explain") == (1, "", "reefline: the journal is empty\n")
    server = await proxy(window=12_000)
    await Agent("chat", coding_session(42), server.url, model="m\x1b[31m").play()
    records = await journal(server)
    relief = [record for record in records if record.outcome == "relieved"][-1]
    assert json.loads((await command("explain", "--json"))[1])["id"] == relief.id
    _, first, _ = await command("explain", records[0].id[:8])
    assert "byte for byte" in first and "\x1b" not in first
    planned = next(record for record in reversed(records) if record.outcome == "planned" and record.plan == relief.plan)
    assert f"made for request {relief.id}" in (await command("explain", planned.id))[1]
    code, _, error = await command("explain", "nothing")
    assert code == 1 and "`reefline log` lists them" in error


async def test_handoff_gives_the_open_request_and_an_index_while_running_and_afterwards(provider, tmp_path, command):
    turns = coding_session(70)
    turns[-1] = turns[-1]._replace(user="Now rename the ledger module.")
    async with running_proxy(upstream=provider.url, state_dir=str(tmp_path / "state"), window=500_000) as server:
        await Agent("anthropic", turns, server.url).play(every=10)
        await Agent("anthropic", [Turn("A title.", user="Name this chat.")], server.url).play()
        await server.pipeline.drain()
        _, live, _ = await command("handoff", "--tokens", "600")
    _, later, _ = await command("handoff")
    assert "capped at 600 tokens" in live and len(live) < 4000 < len(later)
    for brief in (live, later):
        assert turns[0].user in brief and brief.endswith("Now rename the ledger module.\n")
        assert (await command("recall", min(marker_ids(brief), key=brief.index)))[0] == 0

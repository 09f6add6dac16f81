"""Claude's signed thinking across a relief, against a provider that enforces the binding."""

import pytest

from reefline.testing.standin import Agent, coding_session
from tests.harness import journal

BETA = "thinking-binding-controls-2026-08-01"


def choosing(behaviour):
    return {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": behaviour}}


def signatures(parts):
    return [part.signature for part in parts if part.kind == "thinking"]


async def played(proxy, thinking, headers=None):
    server = await proxy(window=14_000)
    agent = Agent("anthropic", coding_session(70), server.url, headers=headers)
    agent.envelope = {name: value for name, value in (agent.envelope | {"thinking": thinking}).items() if value}
    assert [exchange.error for exchange in await agent.play()] == [""] * 70
    records = await journal(server)
    return records[[record.outcome for record in records].index("relieved") :]


@pytest.mark.parametrize("thinking", [{"type": "adaptive"}, None])
async def test_from_the_first_relief_on_the_provider_is_asked_to_drop_what_was_invalidated(provider, proxy, thinking):
    records = await played(proxy, thinking, {"anthropic-beta": "one,two"})
    before, after = provider.requests[: -len(records)], provider.requests[-len(records) :]
    assert all((got.json.get("thinking"), got.headers["anthropic-beta"]) == (thinking, "one,two") for got in before)
    assert all(got.json["thinking"] == choosing("drop_block") for got in after)
    assert all(got.headers["anthropic-beta"] == f"one,two,{BETA}" for got in after)
    assert [(r.thinking, r.thinking_dropped) for r in records] == [("drop_block", got.dropped) for got in after]
    assert provider.invalid == 0 < after[0].dropped
    assert len(signatures(after[2].parts)) == len(signatures(after[0].parts)) + 2, "later thinking stays"


async def test_a_clients_own_drop_block_is_left_as_it_is(provider, proxy):
    records = await played(proxy, choosing("drop_block"), {"anthropic-beta": BETA})
    assert {got.headers["anthropic-beta"] for got in provider.requests} == {BETA}
    assert {record.thinking for record in records} == {"client"} and provider.invalid == 0


@pytest.mark.parametrize("thinking", [choosing("error"), {"type": "disabled"}])
async def test_where_the_control_cannot_be_sent_the_blocks_are_removed(provider, proxy, thinking):
    records = await played(proxy, thinking, {"anthropic-beta": BETA})
    assert all(got.json["thinking"] == thinking for got in provider.requests)
    assert {record.thinking for record in records} == {"removed"} and provider.invalid == 0


async def test_a_provider_that_refuses_the_control_is_asked_once_and_the_same_blocks_stay_out(provider, proxy):
    provider.binding_control = False
    records = await played(proxy, {"type": "adaptive"})
    after = provider.requests[-len(records) :]
    assert provider.invalid == 1 and {record.thinking for record in records} == {"removed"}
    assert [len(signatures(got.parts)) for got in after[:3]] == [0, 1, 2]
    assert after[2].cached == after[1].tokens and records[0].reason == "trigger"

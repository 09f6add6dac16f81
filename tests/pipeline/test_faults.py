"""A fault in each stage in turn: the request goes on, and the journal says where."""

import asyncio

import pytest

from reefline.testing.standin import Agent, coding_session
from tests.harness import journal, until

TURNS = coding_session(61)
PRIVATE = "private text"
# What breaks, the stage that the journal names, the outcome, and whether the request is still shortened.
STAGES = [
    ("wire.body_reader.BodyReader._read", "reading the request", "failed", False),
    ("sizing.windows.Windows.find", "finding the window", "untouched", False),
    ("plans.lookup.Plans.find", "finding the plan", "failed", False),
    ("store.journal_base.Journal.newest", "reading the journal", "relieved", True),
    ("pipeline.proposing.Proposer.propose", "relieving", "failed", False),
    ("plans.lookup.Plans.save", "relieving", "failed", False),
    ("plans.draft.Draft.data", "writing the body", "failed", False),
    ("wire.reply_reader.ReplyReader.feed", "reading the reply", "relieved", True),
    ("wire.reply_reader.ReplyReader.figures", "reading the reply", "relieved", True),
    ("sizing.previous.PreviousRequests.note", "remembering the request", "relieved", True),
    ("sizing.pressure.TokenEstimator.weigh", "counting after the reply", "relieved", True),
    ("pipeline.after_reply.diagnose", "completing the record", "relieved", True),
]


def fail(*arguments, **named):
    raise KeyError(PRIVATE)


@pytest.mark.parametrize(("target", "stage", "outcome", "shortened"), STAGES)
async def test_the_request_goes_on(provider, proxy, monkeypatch, caplog, target, stage, outcome, shortened):
    server = await proxy(window=12_000, debug=True)
    agent = Agent("chat", TURNS, server.url).fork(60)
    with monkeypatch.context() as patched:
        patched.setattr(f"reefline.{target}", fail)
        exchange = await agent.step()
        await server.pipeline.drain()
    (record,) = await journal(server)
    assert (exchange.status, exchange.error, exchange.headers["X-Reefline-Request"]) == (200, "", record.id)
    assert (record.status, record.outcome, record.fault.partition(":")[0]) == (200, outcome, stage)
    assert (provider.requests[0].body != agent.body(60)) == shortened
    assert "in fail" in caplog.text and PRIVATE not in caplog.text + record.fault


async def test_a_fault_in_recovery_gives_the_client_the_providers_own_refusal(provider, proxy, monkeypatch, caplog):
    provider.window, server = 8000, await proxy()
    monkeypatch.setattr("reefline.pipeline.recovery.Recovery.learn", fail)
    exchange = await Agent("chat", TURNS, server.url).fork(60).step()
    assert (exchange.status, exchange.error) == (400, provider.requests[0].refusal)
    assert (await journal(server))[0].fault.startswith("recovering") and "in fail" not in caplog.text


async def test_a_damaged_journal_does_not_stop_relief(provider, proxy, tmp_path):
    (tmp_path / "state").mkdir()
    (tmp_path / "state/journal.db").write_bytes(b"garbage!" * 2000)
    assert (await Agent("chat", TURNS, (await proxy(window=12_000)).url).fork(60).step()).error == ""
    assert provider.requests[0].tokens < 12_000


async def test_a_client_that_leaves_during_a_relief_gets_one_when_it_tries_again(provider, proxy, monkeypatch):
    planning = asyncio.Event()

    async def stall(*arguments, **named):
        planning.set()
        await asyncio.Event().wait()

    server = await proxy(window=len(Agent("chat", TURNS).body(60)) * 4 // 10, trigger=0.6)
    agent = Agent("chat", TURNS, server.url).fork(60)
    with monkeypatch.context() as patched:
        patched.setattr("reefline.pipeline.proposing.Proposer.propose", stall)
        leaving = asyncio.create_task(agent.step())
        await planning.wait()
        leaving.cancel()
        await until(lambda: journal(server))
    await agent.step()
    assert [(record.status, record.reason) for record in await journal(server)] == [
        (499, "client-left"),
        (200, "trigger"),
    ]

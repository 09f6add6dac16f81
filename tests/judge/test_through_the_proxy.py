"""A judge behind a running proxy: how it earns its weight, and that nothing it does breaks a promise."""

import asyncio
import json

import pytest
from aiohttp import web

from reefline.judge import standings
from reefline.judge.record import Records, Score
from reefline.testing.standin import Agent, coding_session
from tests.harness import journal, marker_ids, running_proxy
from tests.judge import treasure

MODEL = "deckhand"
TURNS = treasure.session(80)
JUDGES = {
    "keeps everything": (lambda state: 1.0, {"answered"}),
    "keeps nothing": (lambda state: 0.0, {"answered"}),
    "hangs": (lambda state: asyncio.Event(), {"deadline", "failed"}),
    "crashes": (lambda state: None, {"failed"}),
    "talks rubbish": (lambda state: web.Response(text="<html>"), {"failed"}),
}


async def trust(store, scripted):
    records = Records(f"english at {scripted.url.rstrip('/')}", store)
    records.add(MODEL, Score.of([1.0] * 900))
    await records.save()


async def play(turns, *servers, model=MODEL):
    """The servers take turns. The judge answers while the model thinks."""
    agent = Agent("chat", turns, model=model, stream=False)
    for turn in range(len(turns)):
        server = servers[turn % len(servers)]
        agent.url = server.url
        assert not (await agent.step()).error
        await server.pipeline.drain()
        await server.judge.drain()


async def consultations(server):
    return [record.judge for record in await journal(server) if record.judge]


async def test_a_trusted_judge_that_foresees_saves_losses(scripted, provider, proxy, store, tmp_path):
    turns, scripted.reply = treasure.session(60, gold=0.1, after=(20, 30)), treasure.seer
    sizes = {"window": 20_000, "trigger": 14_000, "target": 8000}
    await play(turns, await proxy(state_dir=str(tmp_path / "alone"), **sizes))
    rules_alone, provider.requests = provider.requests, []
    await trust(store, scripted)
    await play(turns, await proxy(judge=scripted.url, judge_deadline=60, **sizes))
    assert treasure.losses(turns, provider.requests) < 0.6 * treasure.losses(turns, rules_alone)


async def test_a_judge_that_foresees_earns_trust_with_that_model_and_keeps_it(scripted, proxy):
    scripted.reply = treasure.seer
    server = await proxy(window=treasure.WINDOW, judge=scripted.url, judge_deadline=60)
    await play(TURNS, server)
    first, *_, last = await consultations(server)
    assert (first.outcome, first.asked, first.weight) == ("background", 0, 0)
    assert last.outcome == "answered" and last.weight > 0.1 and last.keep and last.shorten

    (standing,) = await standings(server.store)
    assert (standing.model, standing.trusted) == (MODEL, True) and standing.accuracy > 0.65
    assert "is trusted" in standing.summary and f"{standing.accuracy:.0%} of the time" in standing.summary

    restarted = await proxy(window=treasure.WINDOW, judge=scripted.url, judge_deadline=60)
    for seed, model, outcome in [(1, MODEL, "answered"), (2, "stranger", "background")]:
        await play(treasure.session(20, seed), restarted, model=model)
        assert (await consultations(restarted))[-1].outcome == outcome


async def test_no_relief_waits_for_a_judge_on_trial(scripted, proxy):
    scripted.reply = lambda state: asyncio.Event()
    server = await proxy(window=treasure.WINDOW, judge=scripted.url, judge_deadline=600)
    exchanges = await Agent("chat", TURNS[:30], server.url).play()
    assert [each.error for each in exchanges] == [""] * 30
    assert scripted.open == 1 and {each.outcome for each in await consultations(server)} == {"background"}


async def test_nothing_is_asked_far_from_the_trigger(scripted, proxy):
    await play(TURNS[:30], await proxy(window=200_000, judge=scripted.url))
    assert not scripted.states


async def test_two_instances_that_share_a_conversation_count_each_turn_once(scripted, proxy, tmp_path):
    scripted.reply, counts = treasure.seer, []
    for instances in (1, 2):
        settings = {"window": treasure.WINDOW, "judge": scripted.url, "state_dir": str(tmp_path / str(instances))}
        servers = [await proxy(**settings) for _ in range(instances)]
        await play(TURNS[:45], *servers)
        counts += [standing.comparisons for standing in await standings(servers[0].store)]
    assert 0.6 < counts[1] / counts[0] < 1.3


async def test_plans_hold_and_a_tape_replays_while_the_weight_moves(scripted, provider, proxy, tmp_path):
    scripted.reply, tape = treasure.seer, str(tmp_path / "job.tape")
    settings = {"upstream": provider.url, "window": treasure.WINDOW, "judge": scripted.url, "judge_deadline": 60}
    async with running_proxy(state_dir=str(tmp_path / "live"), record=tape, **settings) as server:
        await play(TURNS, server)
        records = await journal(server)
    assert len({record.judge.weight for record in records if record.judge}) > 2
    sent = [request.json["messages"] for request in provider.requests]
    for record, before, after in zip(records[1:], sent, sent[1:], strict=False):
        assert record.outcome == "relieved" or after[: len(before)] == before

    asked = len(scripted.requests)
    replaying = await proxy(replay=tape, strict=True, **settings)
    await play(TURNS, replaying)
    assert [each.outcome for each in await journal(replaying)] == [each.outcome for each in records]
    assert (len(scripted.requests), len(provider.requests)) == (asked, len(TURNS))


async def test_in_simulate_a_wrong_judge_changes_nothing_and_no_record_is_stored(scripted, command, store, tmp_path):
    scripted.reply = treasure.liar
    log = treasure.saved(tmp_path / "body.json", TURNS[:50])
    flags = f"--window={treasure.WINDOW}", "--tokenizer=bytes", f"--judge={scripted.url}"
    code, output, errors = await command("simulate", log, "--json", *flags)
    assert code == 0, errors
    found = json.loads(output)
    for figure in ("input_tokens", "cached_tokens", "lost_lines", "reliefs"):
        assert found["total"]["with_judge"][figure] == found["total"]["reefline"][figure] > 0
    (standing,) = found["judge_records"]
    assert standing["accuracy"] < 0.3 and "no relief waits" in standing["summary"] and not await standings(store)


async def test_status_and_report_say_how_the_judge_stands(scripted, proxy, command):
    scripted.reply = treasure.liar
    server = await proxy(window=treasure.WINDOW, judge=scripted.url)
    await play(TURNS[:30], server)
    (standing,) = await server.judge.standings()
    for name in ("report", "status"):
        _, output, errors = await command(name)
        assert standing.summary in " ".join(output.split()), errors


@pytest.mark.parametrize("kind", JUDGES)
async def test_no_trusted_judge_breaks_a_promise(scripted, provider, proxy, store, kind):
    scripted.reply, outcomes = JUDGES[kind]
    await trust(store, scripted)
    provider.window, turns = 10_000, coding_session(60)
    server = await proxy(window=10_000, judge=scripted.url, judge_deadline=0.3 if kind == "hangs" else 30)
    exchanges = await Agent("anthropic", turns, server.url, model=MODEL).play()
    assert [each.error for each in exchanges] == [""] * 60 and provider.invalid == provider.overflows == 0
    last = provider.requests[-1].text
    assert all(turn.user in last for turn in turns)
    assert all([await server.store.archive.original(id) for id in marker_ids(last)])
    assert {each.outcome for each in await consultations(server)} & outcomes
    assert not any(record.judge for record in await journal(server) if record.outcome in ("untouched", "planned"))

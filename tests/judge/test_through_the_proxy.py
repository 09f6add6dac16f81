"""Whatever the judge does, the job gets through and every cut can be recalled."""

import asyncio

import pytest
from aiohttp import web

from reefline.testing.standin import Agent, coding_session
from tests.harness import journal, marker_ids

JUDGES = {
    "keeps everything": (lambda state: 1.0, "answered"),
    "keeps nothing": (lambda state: 0.0, "answered"),
    "hangs": (lambda state: asyncio.Event(), "deadline"),
    "crashes": (lambda state: None, "failed"),
    "talks rubbish": (lambda state: web.Response(text="<html>"), "failed"),
}


@pytest.mark.parametrize("kind", JUDGES)
async def test_no_judge_breaks_a_promise(scripted, provider, proxy, kind):
    scripted.reply, outcome = JUDGES[kind]
    provider.window, turns = 10_000, coding_session(60)
    server = await proxy(window=10_000, judge=scripted.url, judge_deadline=0.3 if kind == "hangs" else 30)
    exchanges = await Agent("anthropic", turns, server.url).play()
    assert [each.error for each in exchanges] == [""] * 60 and provider.invalid == provider.overflows == 0
    last = provider.requests[-1].text
    assert all(turn.user in last for turn in turns)
    assert all([await server.store.archive.original(id) for id in marker_ids(last)])
    records = await journal(server)
    assert {record.judge.outcome for record in records if record.judge} & {outcome, "failed" if kind == "hangs" else ""}
    assert not any(record.judge for record in records if record.outcome in ("untouched", "planned"))

"""The views, on what a real proxy stored."""

import json

import pytest

from reefline.journal.report import build
from reefline.recall import Wanted, recall
from reefline.server.app import serving
from reefline.store import Query
from reefline.testing.standin import Agent, Call, Provider, Turn, coding_session
from reefline_rules.render.markers import MARKER_ID


def proxy(settings, provider, **more):
    plain = {"port": 0, "upstream": provider.url, "judge": "off", "tokenizer": "bytes", "callers": {}}
    return serving(settings.but(**plain, **more), quiet=True)


@pytest.mark.parametrize("dialect", ["anthropic", "chat"])
async def test_the_estimate_without_reefline_is_close_to_a_run_without_relief(settings, tmp_path, dialect):
    totals = []
    for trigger in (12_000, 190_000):
        own = {"state_dir": str(tmp_path / str(trigger)), "window": 200_000, "trigger": trigger}
        async with Provider(window=200_000) as provider, proxy(settings, provider, **own) as server:
            await Agent(dialect, coding_session(90, seed=2), server.url).play()
            await server.pipeline.drain()
            totals.append((await build(server.store, Query())).total)
    relieved, whole = totals
    assert relieved.tokens_saved > whole.tokens_saved == 0
    assert relieved.cost_without == pytest.approx(whole.cost, rel=0.02)


async def test_an_early_fact_is_found_from_the_index(settings):
    filler = "".join(f"setting number {n} is as it was\n" for n in range(60))
    early = Turn("Looking.", (Call("Bash", {"command": "cat notes"}, f"{filler}the gate opens at dawn\n{filler}"),))
    turns = coding_session(300, seed=3)
    async with Provider(window=16_000) as provider, proxy(settings, provider, window=16_000) as server:
        await Agent("anthropic", [*turns[:3], early, *turns[3:]], server.url).play(every=20)
        await server.pipeline.drain()
        sent = json.dumps(provider.requests[-1].json)
        assert "opens at dawn" not in sent
        oldest = MARKER_ID.search(sent)[0]
        assert "the gate opens at dawn" in (await recall(server.store, Wanted(oldest, "", "gate opens", 1))).text

"""The latency that a proxy adds, beside a bare relay's: on small requests, a long conversation, and huge bodies."""

import asyncio
import statistics
from collections import defaultdict
from collections.abc import Iterable

import aiohttp

from bench.rig import Rig, Running, percentile, show, timed
from reefline.testing.standin import DIALECTS, Agent, Turn, coding_session

ROOMY, TIGHT = 1_000_000, 64_000
TURNS = 400
BYTES_A_TURN = 1750


async def added(rig: Rig, proxies: dict[str, Running], agent: Agent, bodies: Iterable[bytes]) -> dict[str, list[float]]:
    """Each body goes straight to the provider and then through each proxy, so that noise falls on all alike."""
    times = defaultdict(list)
    async with aiohttp.ClientSession() as session:
        for body in bodies:
            direct = await timed(session, rig.direct.url, agent, body)
            for name, proxy in proxies.items():
                times[name].append(await timed(session, proxy.url, agent, body) - direct)
            await asyncio.sleep(0.004 + len(body) / 1e8)  # a real model takes a thousand times as long
    return times


async def conversations() -> None:
    rows: list[list[object]] = [["", "relay p50, ms", "p50 over it", "p99 over it", "MB", "start over relay's"]]
    for dialect in DIALECTS:
        agent = Agent(dialect, coding_session(TURNS, seed=5), stream=False)
        questions = [Turn(user=f"Question {number}. " + "What then? " * 100) for number in range(300)]
        cases = {
            "small": (ROOMY, (Agent(dialect, [question], stream=False).body(0) for question in questions)),
            "growing": (ROOMY, map(agent.body, range(TURNS))),
            "pressed": (TIGHT, map(agent.body, range(TURNS))),
        }
        for case, (window, bodies) in cases.items():
            with Rig() as rig:
                relay, peers = rig.relay(), rig.peers(window) if dialect == "chat" else {}
                proxies = {"relay": relay, **peers, "Reefline": rig.reefline(window)}
                times = await added(rig, proxies, agent, bodies)
                floor = statistics.median(times.pop("relay"))
                for name, values in times.items():
                    ratios = (statistics.median(values) / floor, percentile(values, 99) / floor)
                    start = proxies[name].start_s / relay.start_s
                    rows.append([f"{name} {dialect} {case}", floor, *ratios, proxies[name].megabytes(), start])
    show("Added latency", rows)


async def huge_bodies() -> None:
    rows: list[list[object]] = [["", "relay, ms", "first sight, ms", "next turn, ms", "after a restart, ms", "MB"]]
    for window in (100 * ROOMY, 200_000):
        for megabytes in (1, 10, 30):
            turns = megabytes * 1_000_000 // BYTES_A_TURN
            agent = Agent("anthropic", coding_session(turns + 12, seed=6), stream=False)
            with Rig() as rig:
                proxies = {"relay": rig.relay(), "Reefline": rig.reefline(window)}
                cold = await added(rig, proxies, agent, [agent.body(turns)])
                await asyncio.sleep(1 + megabytes / 2)
                warm = await added(rig, proxies, agent, map(agent.body, range(turns + 1, turns + 10)))
                memory = proxies["Reefline"].megabytes()
                restarted = await added(rig, {"Reefline": rig.reefline(window)}, agent, [agent.body(turns + 10)])
                figures = (warm["relay"], cold["Reefline"], warm["Reefline"], restarted["Reefline"])
                label = f"{megabytes} MB, {'no pressure' if window > ROOMY else f'into {window:,} tokens'}"
                rows.append([label, *map(statistics.median, figures), memory])
    show("Added latency on huge bodies", rows)


async def main() -> None:
    await conversations()
    await huge_bodies()


if __name__ == "__main__":
    asyncio.run(main())

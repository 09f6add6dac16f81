"""Streams: the delay of the first byte and of each event, alone, in a crowd, and while others are being relieved."""

import asyncio
import re
import statistics
import time
from typing import NamedTuple

import aiohttp

from bench.rig import Rig, percentile, show, timed
from reefline.testing.standin import Agent, Turn, coding_session

SENT_AT = re.compile(rb'"content":"([\d.]+)"')
CROWD, SLOW_EVERY = 500, 10


class Delays(NamedTuple):
    """In milliseconds."""

    first: list[float]
    events: list[float]


async def listen(session: aiohttp.ClientSession, url: str, shape: str, delays: Delays, pause_s: float = 0) -> None:
    agent = Agent("chat", [Turn(user="Count for me.")])
    began, first = time.monotonic(), True
    async with session.post(url + agent.path, data=agent.body(0), headers=agent.headers | {"X-Stream": shape}) as reply:
        async for chunk in reply.content.iter_any():
            now = time.monotonic()
            if pause_s:
                await asyncio.sleep(pause_s)
            elif first:
                delays.first.append((now - began) * 1000)
            else:
                delays.events.extend((now - float(sent)) * 1000 for sent in SENT_AT.findall(chunk))
            first = False


async def alone(session: aiohttp.ClientSession, url: str) -> Delays:
    delays = Delays([], [])
    for _ in range(60):
        await listen(session, url, "20 0.002", delays)
    return delays


async def crowd(session: aiohttp.ClientSession, url: str) -> Delays:
    delays, listeners = Delays([], []), []
    for number in range(CROWD):
        listeners.append(asyncio.create_task(listen(session, url, "60 0.1", delays, 2 * (number % SLOW_EVERY == 0))))
        await asyncio.sleep(0.004)
    await asyncio.gather(*listeners)
    return delays


async def beside_reliefs(session: aiohttp.ClientSession, url: str) -> Delays:
    """Conversations of 1 to 10 MB arrive unseen, each to be read, counted and relieved."""
    agents = [Agent("anthropic", coding_session(turns + 1, turns), stream=False) for turns in (600, 2000, 6000)]
    bodies = [agent.body(len(agent.turns) - 1) for agent in agents]
    delays = Delays([], [])
    listeners = [asyncio.create_task(listen(session, url, "100000 0.01", delays)) for _ in range(10)]
    await asyncio.sleep(0.5)
    for body in bodies:
        await timed(session, url, agents[0], body)
        await asyncio.sleep(1)
    for listener in listeners:
        listener.cancel()
    return delays


async def main() -> None:
    rows: list[list[object]] = [["ms", "first byte p50", "event p50", "event p99", "event max", "MB"]]
    cases = {"one stream": alone, f"{CROWD} streams": crowd, "10 streams beside reliefs": beside_reliefs}
    with Rig() as rig:
        for label, case in cases.items():
            for name, proxy in {"direct": rig.direct, "relay": rig.relay(), "Reefline": rig.reefline(200_000)}.items():
                async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
                    first, events = await case(session, proxy.url)
                figures = (statistics.median(first), statistics.median(events), percentile(events, 99), max(events))
                rows.append([f"{label}, {name}", *figures, proxy.megabytes()])
    show("Streams", rows)


if __name__ == "__main__":
    asyncio.run(main())

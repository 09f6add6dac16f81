"""Memory and file descriptors over 100,000 requests: conversations that start, are relieved, and end."""

import asyncio
import itertools

import aiohttp

from bench.rig import Rig, Running, show, timed
from reefline.testing.standin import DIALECTS, Agent, coding_session

REQUESTS, SAMPLES, TURNS, AT_ONCE = 100_000, 10, 50, 8


async def converse(proxy: Running, seeds: range) -> None:
    for seed, dialect in zip(seeds, itertools.cycle(DIALECTS)):
        agent = Agent(dialect, coding_session(TURNS, seed))
        agent.headers |= {"X-Stream": "3 0"} if seed % 3 else {}
        async with aiohttp.ClientSession() as session:
            for turn in range(TURNS):
                await timed(session, proxy.url, agent, agent.body(turn))


async def main() -> None:
    rows: list[list[object]] = [["requests", "MB", "file descriptors", "threads"]]
    each = REQUESTS // SAMPLES // TURNS
    with Rig() as rig:
        proxy = rig.reefline(20_000)
        for sample in range(SAMPLES):
            seeds = range(sample * each, (sample + 1) * each)
            await asyncio.gather(*(converse(proxy, seeds[start::AT_ONCE]) for start in range(AT_ONCE)))
            process = proxy.process
            rows.append([seeds.stop * TURNS, proxy.megabytes(), process.num_fds(), process.num_threads()])
    show("Soak", rows)


if __name__ == "__main__":
    asyncio.run(main())

"""Requests a second on one core, with 50 long conversations that each go on turn by turn."""

import asyncio
import time

import aiohttp
import psutil

from bench.rig import Rig, Running, show, timed
from reefline.testing.standin import Agent, coding_session

CONVERSATIONS, FROM_TURN, TURNS = 50, 200, 80
WINDOWS = (1_000_000, 64_000)


async def play(proxy: Running, agents: list[Agent], turns: range) -> None:
    async def one(agent: Agent) -> None:
        for turn in turns:
            await timed(session, proxy.url, agent, agent.body(turn))

    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*map(one, agents))


async def idle(proxy: Running) -> None:
    """Work that is put off until after the reply counts too."""
    spent = -1.0
    while proxy.cpu_s() - spent > 0.01:
        spent = proxy.cpu_s()
        await asyncio.sleep(0.2)


async def main() -> None:
    rows: list[list[object]] = [["", "requests a second", "requests a CPU second", "MB"]]
    agents = [Agent("chat", coding_session(FROM_TURN + TURNS, seed), stream=False) for seed in range(CONVERSATIONS)]
    for window in WINDOWS:
        with Rig() as rig:
            for name, proxy in {"relay": rig.relay(), **rig.peers(window), "Reefline": rig.reefline(window)}.items():
                if hasattr(proxy.process, "cpu_affinity"):
                    core = proxy.process.cpu_affinity()[-1:]
                    for thread in proxy.process.threads():
                        psutil.Process(thread.id).cpu_affinity(core)
                await play(proxy, agents, range(FROM_TURN - 1, FROM_TURN))
                await idle(proxy)
                began, spent = time.perf_counter(), proxy.cpu_s()
                await play(proxy, agents, range(FROM_TURN, FROM_TURN + TURNS))
                elapsed, requests = time.perf_counter() - began, CONVERSATIONS * TURNS
                await idle(proxy)
                rates = round(requests / elapsed), round(requests / (proxy.cpu_s() - spent))
                rows.append([f"{name}, window {window:,}", *rates, proxy.megabytes()])
    show(f"{CONVERSATIONS} conversations of {len(agents[0].body(FROM_TURN)) // 1000} KB and more", rows)


if __name__ == "__main__":
    asyncio.run(main())

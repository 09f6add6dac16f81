"""Requests a second, with 50 long conversations that each go on turn by turn: on one core, and with two workers on two.

At the smaller window, each conversation is relieved again and again. The clients and the provider are not pinned, so on
a machine with only two cores they take their share from the two workers; the last column says how much that is.
"""

import asyncio
import time
from collections.abc import Callable
from functools import partial

import aiohttp
import psutil

from bench.rig import Rig, Running, show, timed
from reefline.testing.standin import Agent, coding_session

CONVERSATIONS, FROM_TURN, TURNS = 50, 200, 80
WINDOWS = (1_000_000, 64_000)


def family(proxy: Running) -> list[psutil.Process]:
    return [proxy.process, *proxy.process.children(recursive=True)]


def cpu_s(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def pin(proxy: Running, cores: int) -> None:
    """Only Linux and Windows can."""
    if hasattr(proxy.process, "cpu_affinity"):
        allowed = psutil.Process().cpu_affinity()[-cores:]
        for thread in (thread for process in family(proxy) for thread in process.threads()):
            psutil.Process(thread.id).cpu_affinity(allowed)


async def idle(proxy: Running) -> float:
    """Gives the CPU time used so far. Work that is put off until after the reply counts too."""
    spent = -1.0
    while cpu_s(family(proxy)) - spent > 0.01:
        spent = cpu_s(family(proxy))
        await asyncio.sleep(0.2)
    return spent


async def measure(rig: Rig, proxy: Running, agents: list[Agent]) -> list[object]:
    """Each agent keeps a connection of its own. Its first request, which the proxy has never seen, is not timed."""

    async def play(agent: Agent, session: aiohttp.ClientSession, turns: range) -> None:
        for turn in turns:
            await timed(session, proxy.url, agent, agent.body(turn))

    sessions = [aiohttp.ClientSession(connector=aiohttp.TCPConnector(keepalive_timeout=600)) for _ in agents]
    await asyncio.gather(*map(partial(play, turns=range(FROM_TURN - 1, FROM_TURN)), agents, sessions))
    load = [psutil.Process(), rig.direct.process]
    spent, load_spent, began = await idle(proxy), cpu_s(load), time.perf_counter()
    await asyncio.gather(*map(partial(play, turns=range(FROM_TURN, FROM_TURN + TURNS)), agents, sessions))
    elapsed, load_spent, requests = time.perf_counter() - began, cpu_s(load) - load_spent, len(agents) * TURNS
    spent = await idle(proxy) - spent
    await asyncio.gather(*(session.close() for session in sessions))
    megabytes = round(sum(process.memory_info().rss for process in family(proxy)) / 1e6)
    return [round(requests / elapsed), round(requests / spent), megabytes, load_spent / elapsed]


def contenders(window: int) -> list[tuple[int, Callable[[Rig], dict[str, Running]]]]:
    """How many cores each gets, and how it is started."""
    return [
        (1, lambda rig: {"relay": rig.relay()}),
        (1, lambda rig: rig.peers(window)),
        (1, lambda rig: {"Reefline": rig.reefline(window)}),
        (2, lambda rig: {"Reefline, 2 workers": rig.reefline(window, "--workers", "2")}),
    ]


async def main() -> None:
    rows: list[list[object]] = [["", "requests a second", "requests a CPU second", "MB", "cores used by the load"]]
    agents = [Agent("chat", coding_session(FROM_TURN + TURNS, seed), stream=False) for seed in range(CONVERSATIONS)]
    for window in WINDOWS:
        for cores, start in contenders(window):
            with Rig() as rig:  # a new store for each, so that none finds another's plans
                for name, proxy in start(rig).items():
                    await idle(proxy)
                    pin(proxy, cores)
                    rows.append([f"{name}, window {window:,}", *await measure(rig, proxy, agents)])
                    proxy.process.terminate()
                    psutil.wait_procs(family(proxy), timeout=60)
    show(f"{CONVERSATIONS} conversations of {len(agents[0].body(FROM_TURN)) // 1000} KB and more", rows)


if __name__ == "__main__":
    asyncio.run(main())

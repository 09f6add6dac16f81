"""The latency that a proxy adds, beside a bare relay's: on small requests, a long conversation, and huge bodies."""

import asyncio
import statistics
import time
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import aiohttp

from bench.rig import Rig, Running, percentile, show, timed
from reefline.testing.standin import DIALECTS, FURTHER_DIALECTS, Agent, Turn, coding_session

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


def as_text_protocol(turns: list[Turn]) -> list[Turn]:
    """The same work by an agent that writes its actions as text, and gets their output in user messages."""
    told, output = [], ""
    for turn in turns:
        actions = "".join(f"\n```bash\n{call.tool} {call.arguments}\n```" for call in turn.calls)
        told.append(Turn(turn.prose + actions, user=output or turn.user))
        output = "".join(f"<returncode>0</returncode>\n<output>\n{call.result}\n</output>" for call in turn.calls)
    return told


async def conversations() -> None:
    rows: list[list[object]] = [["", "relay p50, ms", "p50 over it", "mean", "p99", "CPU, ms", "MB"]]
    turns = coding_session(TURNS, seed=5)
    agents = {dialect: Agent(dialect, turns, stream=False) for dialect in (*DIALECTS, *FURTHER_DIALECTS)}
    agents["text protocol"] = Agent("chat", as_text_protocol(turns), stream=False)
    questions = [Turn(user=f"Question {number}. " + "What then? " * 100) for number in range(300)]
    for kind, agent in agents.items():
        cases = {
            "small": (ROOMY, (Agent(agent.dialect, [question], stream=False).body(0) for question in questions)),
            "growing": (ROOMY, map(agent.body, range(TURNS))),
            "pressed": (TIGHT, map(agent.body, range(TURNS))),
        }
        for case, (window, bodies) in cases.items():
            with Rig() as rig:
                peers = rig.peers(window) if kind == "chat" else {}
                proxies = {"relay": rig.relay(), **peers, "Reefline": rig.reefline(window)}
                await added(rig, proxies, agent, [agent.body(1)])
                await asyncio.sleep(1)
                cpu_before = {name: proxy.cpu_s() for name, proxy in proxies.items()}
                times = await added(rig, proxies, agent, bodies)
                floor = statistics.median(times.pop("relay"))
                for name, values in times.items():
                    ratios = (
                        each / floor
                        for each in (statistics.median(values), statistics.mean(values), percentile(values, 99))
                    )
                    cpu_ms = (proxies[name].cpu_s() - cpu_before[name]) * 1000 / len(values)
                    rows.append([f"{name} {kind} {case}", floor, *ratios, cpu_ms, proxies[name].megabytes()])
    show("Added latency", rows)


async def sub_agents() -> None:
    agent = Agent("anthropic", coding_session(301, seed=7), stream=False)
    bodies = [agent.fork(300, [Turn(user=f"Check part {number}.")]).body(300) for number in range(100)]
    with Rig() as rig:
        url, began = rig.reefline(TIGHT).url, time.perf_counter()
        async with aiohttp.ClientSession() as session:
            await asyncio.gather(*(timed(session, url, agent, body) for body in bodies))
        seconds = time.perf_counter() - began
        stored = sum(path.stat().st_size for path in Path(rig.state).rglob("*") if path.is_file())
    show(
        "100 sub-agents at once, with one prefix",
        [["prefix, kB", "s", "MB stored"], [len(bodies[0]) // 1000, seconds, stored / 1e6]],
    )


async def huge_bodies() -> None:
    rows: list[list[object]] = [["", "relay, ms", "first sight, ms", "next turn, ms", "after a restart, ms", "MB"]]
    for window, sizes in ((100 * ROOMY, (1, 10, 30)), (200_000, (1, 10, 30)), (ROOMY, (18,))):
        for megabytes in sizes:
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
    await sub_agents()


if __name__ == "__main__":
    asyncio.run(main())

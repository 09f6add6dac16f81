"""What a turn costs a shared store, through the real proxy. It starts a Valkey or Redis server from PATH.

python -m bench.state [--turns N] [--window N]
"""

import argparse
import asyncio
import tempfile
from collections import Counter

import redis

from reefline.server.app import serving
from reefline.settings.model import Settings
from reefline.testing.standin import Agent, Provider, coding_session
from tests.store.redis_server import RedisServer

FIGURES = {
    "socket reads": "total_reads_processed",  # one for each round trip, and more for a large command
    "commands, those in scripts included": "total_commands_processed",
    "bytes sent to the store": "total_net_input_bytes",
    "bytes read from it": "total_net_output_bytes",
    "server CPU, microseconds": "cpu",
}


def reading(client: redis.Redis) -> dict[str, float]:
    info = client.info("all")
    return info | {"cpu": (info["used_cpu_sys"] + info["used_cpu_user"]) * 1e6}


async def measure(folder: str, url: str, turns: int, window: int) -> None:
    client = redis.from_url(url)
    spent = {"plain": Counter[str](), "relief": Counter[str](), "reading": Counter[str]()}
    async with Provider(window=window, keep=False) as provider:
        settings = Settings(
            port=0, upstream=provider.url, window=window, store=url, state_dir=folder, judge="off", tokenizer="bytes"
        )
        async with serving(settings, quiet=True) as server:
            agent = Agent("anthropic", coding_session(turns, seed=1), server.url)
            for _ in range(turns):
                reliefs, idle, before = server.totals.reliefs, reading(client), reading(client)
                exchange = await agent.step()
                await server.pipeline.drain()  # so that no two turns share a batch
                assert not exchange.error, exchange.error
                after, kind = reading(client), "relief" if server.totals.reliefs > reliefs else "plain"
                for name, old, new in ((kind, before, after), ("reading", idle, before)):
                    spent[name].update({key: new[key] - old[key] for key in FIGURES.values()} | {"turns": 1})
    print(f"{turns:,} turns in a window of {window:,}, with {spent['relief']['turns']} reliefs")
    print(f"{'mean for each turn':40}{'plain':>10}{'relief':>10}")
    for title, key in FIGURES.items():
        plain, relief, own = (counts[key] / max(counts["turns"], 1) for counts in spent.values())
        print(f"{title:40}{plain - own:10,.1f}{relief - own:10,.1f}")
    held = Counter[str]()
    for key in client.scan_iter():
        held[key.decode().split(":")[1]] += client.memory_usage(key, samples=0)
    print(f"The last request had {exchange.sent:,} bytes. The store holds {held.total():,}:")
    print(", ".join(f"{kind} {size:,}" for kind, size in held.most_common()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=1000)
    parser.add_argument("--window", type=int, default=64_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, RedisServer(folder, durable=False) as server:
        asyncio.run(measure(folder, server.url, arguments.turns, arguments.window))


if __name__ == "__main__":
    main()

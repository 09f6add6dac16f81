"""The journal at scale: the cost of appending, and each view of a million requests.

python -m bench.journal [--records N] [--turns N] [--store redis://...] [--keep FOLDER]
"""

import argparse
import asyncio
import itertools
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from pathlib import Path

from reefline.formats.record import Edit, Record, Timings, Usage
from reefline.recall import Wanted, recall
from reefline.server.dashboard import lists
from reefline.server.dashboard.context import ViewContext
from reefline.settings.model import Settings
from reefline.store import Archived, PlanBinding, Store, opened

MODELS = ("claude-sonnet-4-5", "claude-haiku-4-5", "gpt-5", "gemini-2.5-pro")
DAYS = 30
AT_ONCE = 20


def conversation(rng: random.Random, turns: int) -> Iterator[Record]:
    name, model, subagent = f"{rng.getrandbits(64):016x}", rng.choice(MODELS), rng.random() < 0.2
    received = forwarded = 15_000
    plan = ""
    for _ in range(rng.randint(1, 2 * turns - 1)):
        new = rng.randrange(200, 4000)
        received, forwarded, edits = received + new, forwarded + new, []
        if forwarded > 160_000:
            forwarded, plan = 110_000, f"{rng.getrandbits(64):016x}"
            edits = [Edit(f"reef:{rng.getrandbits(64):016x}", "excerpt", "Read", n, 2200, 200) for n in range(25)]
        cached = 15_000 if edits else forwarded - new
        yield Record(
            id=f"{rng.getrandbits(64):016x}", time=0, conversation=name, subagent=subagent, model=model, status=200,
            route="default", path="/v1/messages", dialect="anthropic", window=200_000, usable=200_000, trigger=160_000,
            outcome="relieved" if edits else "planned" if plan else "untouched", plan=plan, edits=edits,
            tokens_in=received, tokens_out=forwarded, bytes_in=4 * received, bytes_out=4 * forwarded,
            usage=Usage(forwarded, cached, forwarded - cached, 300), cache_miss="edit" if edits else "",
            timings=Timings(0.8, 0.0, 900.0, 4000.0),
        )  # fmt: skip


def traffic(count: int, turns: int) -> Iterator[Record]:
    rng, start = random.Random(1), time.time() - DAYS * 86_400
    lanes = [itertools.chain.from_iterable(conversation(rng, turns) for _ in itertools.count()) for _ in range(AT_ONCE)]
    for number in range(count):
        record = next(rng.choice(lanes))
        record.time = start + DAYS * 86_400 * number / count
        yield record


async def fill(store: Store, records: Iterator[Record], batch: int) -> float:
    """Microseconds of this process's CPU for each record, totals included."""
    spent = count = 0.0
    while part := list(itertools.islice(records, batch)):
        before = time.process_time()
        await store.journal.append(part)
        spent, count = spent + time.process_time() - before, count + len(part)
    return spent / count * 1e6


async def show(name: str, work: Callable[[], Awaitable[object]], repeats: int = 5) -> None:
    times = []
    for _ in range(repeats):
        before = time.perf_counter()
        await work()
        times.append(time.perf_counter() - before)
    print(f"{name:58}{sorted(times)[repeats // 2] * 1000:10.3f} ms", flush=True)


async def measure(settings: Settings, count: int, turns: int) -> None:
    async with opened(settings) as store:
        if not await store.journal.end():
            records = traffic(count, turns)
            for batch, share in ((1000, count - 12_000), (50, 10_000), (1, 2000)):
                cost = await fill(store, itertools.islice(records, share), batch)
                print(f"{f'append in batches of {batch}, CPU for each record':58}{cost:10.1f} us", flush=True)
        latest = await store.journal.latest(["relieved"]) or await store.journal.latest()
        assert latest
        for depth in range(0, 2000, 40):
            await store.plans.bind("family", PlanBinding(depth, bytes(32), 0, "plan"))
        await show("claims", lambda: store.plans.bindings("family", 1950, 2000), 2001)
        ids = [f"reef:{number:016x}" for number in range(3001)]
        originals = [Archived(id, "result", "Read", f"line of {id}\n" * 150) for id in ids[1:]]
        await store.plans.put_plan("plan", b"", ids, [Archived(ids[0], "chapter", "All", " ".join(ids)), *originals])
        await show("recall a page", lambda: recall(store, Wanted(ids[7], page=1)))
        await show("search a chapter of 3,000 results", lambda: recall(store, Wanted(ids[0], "", "no such", 1)))
        context = ViewContext(store, {"id": latest.conversation}, None)
        for view in (lists.totals, lists.conversations, lists.conversation):
            await show(f"dashboard: {view.__name__}", partial(view, context))
    where = ["--store", settings.store] if settings.store else ["--state-dir", str(settings.state_dir)]
    for words in (
        "log --help", "log", "log --json -n 1000", "log --outcome refused", f"log --conversation {latest.conversation}",
        "log --until 15d -n 40", "report", "report --since 7d --split 3d", "report --by conversation",
        f"report --conversation {latest.conversation}",
    ):  # fmt: skip
        command = [sys.executable, "-m", "reefline", *words.split(), *where]
        await show(f"reefline {words}", partial(asyncio.to_thread, subprocess.check_output, command))
    if not settings.store:
        size = (settings.state_path / "journal.db").stat().st_size
        print(f"{'journal.db, for each record':58}{size / count:10.0f} B")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=1_000_000, help="More than 12,000")
    parser.add_argument("--turns", type=int, default=80, help="The mean length of a conversation")
    parser.add_argument("--store", help="An empty Valkey or Redis database to fill")
    parser.add_argument("--keep", type=Path, help="Fill this folder once, and use it again next time")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        settings = Settings(state_dir=str(arguments.keep or scratch), store=arguments.store)
        asyncio.run(measure(settings, arguments.records, arguments.turns))


if __name__ == "__main__":
    main()

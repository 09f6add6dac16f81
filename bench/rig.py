"""Starts the processes that the speed benchmarks compare, all on loopback."""

import os
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import aiohttp
import psutil

from reefline.cli.tables import table
from reefline.testing.standin import Agent

SETTLE_S = 2  # for the vocabulary, which loads after the proxy has begun to listen


class Running(NamedTuple):
    url: str
    process: psutil.Process
    start_s: float

    def megabytes(self) -> int:
        return round(self.process.memory_info().rss / 1e6)

    def cpu_s(self) -> float:
        return sum(self.process.cpu_times()[:2])


@contextmanager
def started(*words: str) -> Iterator[Running]:
    """Runs a command in which PORT stands for a free port."""
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    began = time.perf_counter()
    command = [str(port) if word == "PORT" else word for word in words]
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        while not _accepts(port):
            if child.poll() is not None:
                raise SystemExit(f"this did not start: {' '.join(command)}")
            time.sleep(0.002)
        yield Running(f"http://127.0.0.1:{port}", psutil.Process(child.pid), time.perf_counter() - began)
    finally:
        child.kill()
        child.wait()


def _accepts(port: int) -> bool:
    try:
        socket.create_connection(("127.0.0.1", port)).close()
    except ConnectionRefusedError:
        return False
    return True


class Rig(ExitStack):
    """A provider, and whatever is started in front of it. Every Reefline of one rig has the same state folder."""

    def __enter__(self) -> "Rig":
        self.state = self.enter_context(tempfile.TemporaryDirectory())
        self.direct = self.enter_context(started(sys.executable, "-m", "bench.stand_ins", "PORT"))
        return self

    def relay(self) -> Running:
        return self.enter_context(started(sys.executable, "-m", "bench.stand_ins", "PORT", self.direct.url))

    def reefline(self, window: int, *flags: str) -> Running:
        settings = ("--upstream", self.direct.url, "--window", str(window), "--state-dir", self.state, "--judge", "off")
        running = self.enter_context(
            started(sys.executable, "-m", "reefline", "serve", "--port", "PORT", *settings, *flags)
        )
        time.sleep(SETTLE_S)
        return running

    def peers(self, window: int) -> dict[str, Running]:
        """CliffCompaction, if its `cliff` is on the PATH or in the variable CLIFF."""
        if not (cliff := os.environ.get("CLIFF") or shutil.which("cliff")):
            return {}
        upstreams = ("--anthropic-upstream", self.direct.url, "--openai-upstream", self.direct.url)
        command = (cliff, "serve", "--port", "PORT", "--threshold", str(window * 3 // 4), *upstreams)
        return {"CliffCompaction": self.enter_context(started(*command))}


async def timed(session: aiohttp.ClientSession, url: str, agent: Agent, body: bytes) -> float:
    """The milliseconds that one request takes."""
    began = time.perf_counter()
    async with session.post(url + agent.path, data=body, headers=agent.headers, raise_for_status=True) as reply:
        await reply.read()
    return (time.perf_counter() - began) * 1000


def percentile(values: Sequence[float], rank: int) -> float:
    return statistics.quantiles(values, n=100, method="inclusive")[rank - 1]


def show(title: str, rows: Sequence[Sequence[object]]) -> None:
    cells = [[f"{cell:.2f}" if isinstance(cell, float) else cell for cell in row] for row in rows]
    print(f"\n{title}\n{table(cells, right=range(1, len(rows[0])))}", flush=True)

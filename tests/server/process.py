"""`reefline serve` as a real process on loopback."""

import asyncio
import json
import os
import re
import signal
import sys

import pytest
from aiohttp import web

from reefline.settings.model import Settings
from reefline.store import Query, opened
from tests.harness import marker_ids

posix = pytest.mark.skipif(os.name != "posix", reason="needs signals or resource limits")
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc or prlimit")


class Served:
    def __init__(self, environment=None, prelude="", **settings):
        """`prelude` is Python that runs first, in the same process."""
        self.settings = {"port": 0, "judge": "off", "tokenizer": "bytes"} | settings
        self._environment, self._prelude = environment or {}, prelude
        self.process, self.url, self.output = None, "", ""

    async def start(self):
        variables = {f"REEFLINE_{name.upper()}": str(value) for name, value in self.settings.items()}
        inherited = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        self.process = await asyncio.create_subprocess_exec(
            sys.executable,
            "-c",
            f"from reefline.cli import main\n{self._prelude}\nraise SystemExit(main(['serve']))",
            env=inherited | variables | self._environment,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        self._reading = asyncio.create_task(self._read(len(self.output)))
        while not (self.url or self._reading.done()):
            await asyncio.sleep(0.005)
        return self

    async def _read(self, start):
        while chunk := await self.process.stdout.read(1 << 16):
            self.output += chunk.decode(errors="replace")
            if listening := re.search(r"listening on (\S+)\s", self.output[start:]):
                self.url = listening[1]
        self.url = ""

    async def ended(self):
        await asyncio.wait_for(asyncio.shield(self._reading), 60)
        return await self.process.wait()

    async def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return await self.ended()

    async def kill(self):
        if self.process.returncode is None and not self._reading.done():
            self.process.kill()
        await self.ended()

    def store(self):
        return opened(Settings(state_dir=str(self.settings["state_dir"]), store=self.settings.get("store")))

    async def journal(self):
        """Stops the process first, so that the journal is complete."""
        assert await self.stop() == 0, self.output
        async with self.store() as store:
            return await store.journal.newest(Query(), 100_000)


def hold_streams(provider):
    """Streams stop after their first event until the event that this gives is set."""
    go_on = asyncio.Event()

    async def stream(got, incoming):
        reply = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await reply.prepare(incoming)
        await reply.write(b'data: {"type":"first"}\n\n')
        await go_on.wait()
        await reply.write(b'data: {"type":"last"}\n\n')
        return reply

    provider.hook = stream
    return go_on


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.005)


async def raw(url, data):
    """Send bytes that no HTTP client would, and give the reply's status and the rest."""
    reader, writer = await connect(url)
    try:
        writer.write(data)
        reply = await asyncio.wait_for(reader.read(), 60)
        return int(reply.split(b" ", 2)[1]), reply
    finally:
        writer.close()


async def connect(url):
    return await asyncio.open_connection("127.0.0.1", int(url.rpartition(":")[2]))


def request(target, *headers, method="GET", body=b"", host="127.0.0.1"):
    lines = [f"{method} {target} HTTP/1.1", f"Host: {host}", "Connection: close", *headers]
    lines += [f"Content-Length: {len(body)}"] if body else []
    return "\r\n".join([*lines, "", ""]).encode(errors="surrogateescape") + body


def message_of(body):
    return json.loads(body)["error"]["message"]


async def assert_recallable(store, received):
    """Every marker in these requests leads to an original. Gives their ids."""
    ids = {id for got in received for id in marker_ids(got.text)}
    assert [id for id in ids if not await store.archive.original(id)] == []
    return ids

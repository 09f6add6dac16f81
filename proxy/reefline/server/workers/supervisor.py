"""The parent of the workers: it accepts connections, deals them out, and replaces a worker that ends.

A worker keeps what it has read of a conversation in memory. So a client that names its session in a header gets the
same worker on each new connection, and other connections are dealt in turn.
"""

import asyncio
import gc
import logging
import os
import pickle
import re
import socket
import sys
import time
from asyncio.subprocess import PIPE
from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from cachetools import LRUCache

from reefline.errors import ReeflineError
from reefline.judge import sharing_laya
from reefline.server.instances import Instance, announced
from reefline.server.workers import CONNECTION, LEAVING, STOP, Orders
from reefline.settings.model import Settings

log = logging.getLogger("reefline")

_SESSION = re.compile(rb"\n[\w-]*(?:session|thread)[-_]id: *([^\r\n]{1,200})", re.IGNORECASE)
_PEEK_BYTES, _PEEK_S = 16_384, 0.25
_SESSIONS_KEPT = 10_000
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.1, 30.0  # before a worker is replaced; it doubles while they keep ending
_HAND_OVER_S = 5.0  # at shutdown, for connections that no worker has taken yet


class _Worker:
    """One process, from its start to its end."""

    def __init__(self) -> None:
        self.ready = False
        self._channel, self._theirs = socket.socketpair()
        self._channel.setblocking(False)
        self._offered: deque[asyncio.Future[bool]] = deque()
        self._process: asyncio.subprocess.Process | None = None
        self._stopping = asyncio.Event()
        self.pid = 0

    async def start(self, orders: Orders) -> str:
        """Gives the judge's line for the banner. Raises `ReeflineError` if the worker cannot start."""
        with self._theirs as theirs:
            orders = orders._replace(channel=theirs.fileno())
            try:
                self._process = process = await asyncio.create_subprocess_exec(
                    *(sys.executable, "-P", "-m", "reefline.server.workers.worker"),  # -P: not from the working folder
                    stdin=PIPE,
                    stdout=PIPE,
                    pass_fds=[theirs.fileno()],
                    env=os.environ | {"PROMETHEUS_MULTIPROC_DIR": str(orders.folder)},
                )
            except OSError as error:
                raise ReeflineError(f"cannot start a worker: {error.strerror}") from error
        assert process.stdin and process.stdout
        self.pid = process.pid
        process.stdin.write(pickle.dumps(orders))
        process.stdin.close()
        if not (data := await process.stdout.read()):
            raise ReeflineError(f"a worker ended with code {await process.wait()} while it was starting")
        if isinstance(answer := pickle.loads(data), ReeflineError):
            raise answer
        self.ready = not self._stopping.is_set()
        return str(answer)

    async def offer(self, connection: socket.socket) -> bool:
        """Whether the worker took the connection. If not, it has read nothing from it, and another one can."""
        try:
            socket.send_fds(self._channel, [CONNECTION], [connection.fileno()])
        except OSError:  # it has died, or is far behind
            return False
        taken: asyncio.Future[bool] = asyncio.Future()
        self._offered.append(taken)
        return await asyncio.shield(taken)

    async def follow(self, leaving: asyncio.Event) -> int | None:
        """Listens to the worker until it has ended, and gives its exit code."""
        loop, telling = asyncio.get_running_loop(), asyncio.create_task(self._tell_to_stop())
        with self._channel, suppress(ConnectionError):
            try:
                while message := await loop.sock_recv(self._channel, 1):
                    if message == LEAVING:
                        self.stop()
                        leaving.set()
                    else:
                        self._offered.popleft().set_result(True)
            finally:
                telling.cancel()
        self.ready = False
        while self._offered:
            self._offered.popleft().set_result(False)
        code = await self._process.wait() if self._process else None
        leaving.set()
        return code

    def stop(self) -> None:
        self.ready = False
        self._stopping.set()

    async def _tell_to_stop(self) -> None:
        await self._stopping.wait()
        with suppress(OSError):
            await asyncio.get_running_loop().sock_sendall(self._channel, STOP)


class _Crew:
    def __init__(self, orders: Orders) -> None:
        self._orders = orders
        self._slots = [_Worker() for _ in range(orders.settings.workers)]
        self._turns = count()
        self._sessions: LRUCache[bytes, int] = LRUCache(_SESSIONS_KEPT)
        self._alive: dict[_Worker, asyncio.Task[int | None]] = {}
        self._keepers: list[asyncio.Task[None]] = []
        self._handing: set[asyncio.Task[None]] = set()

    async def start(self) -> str:
        """Gives the judge's line for the banner, once every worker is ready."""
        loop = asyncio.get_running_loop()
        firsts: list[asyncio.Future[str]] = [loop.create_future() for _ in self._slots]
        self._keepers = [asyncio.create_task(self._keep(slot, first)) for slot, first in enumerate(firsts)]
        return (await asyncio.gather(*firsts))[0]

    async def accept(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        while True:
            try:
                connection, _ = await asyncio.get_running_loop().sock_accept(listener)
            except OSError as error:  # such as too many open files
                log.warning("Cannot accept a connection: %s", error.strerror)
                await asyncio.sleep(_FIRST_PAUSE_S)
            else:
                self._handing.add(task := asyncio.create_task(self._hand_over(connection)))
                task.add_done_callback(self._handing.discard)

    async def stop(self) -> None:
        if self._handing:
            await asyncio.wait(self._handing, timeout=_HAND_OVER_S)
        for task in (*self._handing, *self._keepers):
            task.cancel()
        for worker in self._alive:
            worker.stop()
        await asyncio.gather(*self._alive.values())

    async def _keep(self, slot: int, first: asyncio.Future[str]) -> None:
        """Keeps a worker in this slot. A fault in the first one's start goes to `first`, and ends the proxy."""
        pause = _FIRST_PAUSE_S
        while True:
            worker, leaving, began = self._slots[slot], asyncio.Event(), time.monotonic()
            life = self._alive[worker] = asyncio.create_task(self._live(worker, slot, first, leaving))
            await leaving.wait()
            if first.exception():
                return
            ended = f"ended with code {life.result()}" if life.done() else "is stopping"
            log.warning("Worker %d %s; starting another", worker.pid, ended)
            pause = _FIRST_PAUSE_S if time.monotonic() - began > _LONGEST_PAUSE_S else min(2 * pause, _LONGEST_PAUSE_S)
            await asyncio.sleep(pause)
            self._slots[slot] = _Worker()

    async def _live(self, worker: _Worker, slot: int, first: asyncio.Future[str], leaving: asyncio.Event) -> int | None:
        try:
            judge = await worker.start(self._orders._replace(leads=slot == 0))
            if not first.done():
                first.set_result(judge)
        except ReeflineError as error:
            if first.done():
                log.error("%s", error)
            else:
                first.set_exception(error)
        try:
            return await worker.follow(leaving)
        finally:
            del self._alive[worker]

    async def _hand_over(self, connection: socket.socket) -> None:
        with connection:
            session = await _session_of(connection)
            slot = self._sessions[session] if session in self._sessions else next(self._turns) % len(self._slots)
            if session:
                self._sessions[session] = slot
            while True:
                for worker in self._slots[slot:] + self._slots[:slot]:
                    if worker.ready and await worker.offer(connection):
                        return
                await asyncio.sleep(0.02)


async def _session_of(connection: socket.socket) -> bytes:
    """The session id among the first request's headers, if it has one. What is looked at stays to be read."""
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(connection, readable.set)
    try:
        await asyncio.wait_for(readable.wait(), _PEEK_S)
        found = _SESSION.search(connection.recv(_PEEK_BYTES, socket.MSG_PEEK).partition(b"\r\n\r\n")[0])
    except OSError:  # which includes the timeout
        return b""
    finally:
        loop.remove_reader(connection)
    return found[1] if found else b""


@asynccontextmanager
async def supervising(settings: Settings, instance: Instance, sockets: Sequence[socket.socket]) -> AsyncIterator[str]:
    """Serves from workers until the block ends, and then waits for them. Gives the judge's line for the banner."""
    with TemporaryDirectory(prefix="reefline-", ignore_cleanup_errors=True) as folder:
        async with sharing_laya(settings) as laya:
            crew = _Crew(Orders(settings, instance, time.time(), Path(folder), laya, gc.get_threshold()))
            accepting = [asyncio.create_task(crew.accept(listener)) for listener in sockets]
            try:
                judge = await crew.start()
                with announced(settings.state_path, instance):
                    yield judge
            finally:
                for task in accepting:
                    task.cancel()
                await asyncio.wait(accepting)
                for listener in sockets:
                    listener.close()
                await crew.stop()

"""A worker: a whole proxy that is handed its connections.

Besides, it answers the other workers on a loopback port of its own, so that `status` and `handoff` cover them all.
"""

import asyncio
import gc
import os
import pickle
import shutil
import signal
import socket
import sys
from contextlib import suppress
from dataclasses import replace
from typing import Any
from urllib.parse import urlencode

from aiohttp import web

from reefline.errors import ReeflineError
from reefline.server import TOKEN_HEADER
from reefline.server.app import Server
from reefline.server.handler import OWN_PREFIX
from reefline.server.instances import announced, running
from reefline.server.listener import Listener, listening
from reefline.server.process import log_to_stderr, run_loop
from reefline.server.sockets import bound, origin_of
from reefline.server.workers import LEAVING, STOP, TAKEN, Orders

_LOOPBACK = "127.0.0.1"
_STATUS_S, _HANDOFF_S = 1.0, 100.0
_ORPHAN_LIMIT_S = 10


class _Worker:
    def __init__(self, orders: Orders) -> None:
        self._orders = orders
        quiet = bool(orders.laya) or not orders.leads  # the supervisor speaks for local Laya
        self._server = Server(orders.settings, orders.instance, quiet, orders.laya)
        self._server.started = orders.started
        self._channel = socket.socket(fileno=orders.channel)
        self._channel.set_inheritable(False)
        self._stopping = asyncio.Event()
        self._adopting: set[asyncio.Task[None]] = set()
        self.orphaned = False

    async def serve(self) -> None:
        orders, server, loop = self._orders, self._server, asyncio.get_running_loop()
        front = server.front(replace(server.pages, status=self._status, refresh_brief=self._refresh_brief))
        with bound(_LOOPBACK, 0) as sockets:
            own = orders.instance._replace(pid=os.getpid(), url=origin_of(_LOOPBACK, sockets))
            async with (
                server.running(prune=orders.leads),
                listening(sockets, self._answer_a_worker, finish_s=0),
                listening((), front) as listener,
            ):
                with announced(orders.folder, own):
                    loop.add_reader(orders.channel, self._receive, listener)
                    self._channel.setblocking(True)  # uvloop has just undone this, and no answer may be dropped
                    loop.add_signal_handler(signal.SIGTERM, self._send, LEAVING)
                    gc.freeze()
                    _answer_the_supervisor(server.judge.banner)
                    await self._stopping.wait()
                await asyncio.gather(*self._adopting)

    def _receive(self, listener: Listener) -> None:
        try:
            message, descriptors, *_ = socket.recv_fds(self._channel, 1, 1)
        except ConnectionError:
            message, descriptors = b"", []
        if not message:
            # The supervisor was killed. Break off the streams, write the journal, and end even if that hangs.
            asyncio.get_running_loop().remove_reader(self._orders.channel)
            signal.alarm(_ORPHAN_LIMIT_S)
            self.orphaned, listener.finish_s = True, 0
        if message in (b"", STOP):
            self._stopping.set()
            return
        self._send(TAKEN)
        for descriptor in descriptors:  # none, if this process has too many files open
            self._adopting.add(task := asyncio.create_task(listener.adopt(socket.socket(fileno=descriptor))))
            task.add_done_callback(self._adopting.discard)

    def _send(self, message: bytes) -> None:
        with suppress(ConnectionError):
            self._channel.send(message)

    async def _answer_a_worker(self, request: web.BaseRequest) -> web.StreamResponse:
        page, token = request.path.removeprefix(OWN_PREFIX), request.headers.get(TOKEN_HEADER, "")
        return await self._server.pages(request, page, token)

    async def _ask_all(self, page: str, method: str, timeout: float) -> dict[int, Any]:
        """The answers of the workers that give one, this one's included, by process id."""
        workers = running(self._orders.folder)
        answers = await asyncio.gather(*(asyncio.to_thread(each.ask, page, method, timeout) for each in workers))
        return {each.pid: answer for each, answer in zip(workers, answers, strict=True) if answer}

    async def _status(self, brief: bool) -> Any:
        """The totals are those of all workers already, since they come from the shared metrics."""
        others = {} if brief else await self._ask_all("status", "GET", _STATUS_S)
        status = await self._server.status(brief)
        status["windows"] |= {model: window for each in others.values() for model, window in each["windows"].items()}
        return status | {"workers": sorted(each.pid for each in running(self._orders.folder))}

    async def _refresh_brief(self, conversation: str, tokens: int) -> bool:
        page = "handoff?" + urlencode({"id": conversation, "tokens": tokens})
        return bool(await self._ask_all(page, "POST", _HANDOFF_S))


def _answer_the_supervisor(answer: str | ReeflineError) -> None:
    """Ends by closing the pipe, which tells the supervisor that the answer is whole."""
    with suppress(BrokenPipeError):
        os.write(sys.stdout.fileno(), pickle.dumps(answer))
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())


async def _work(orders: Orders) -> None:
    worker = _Worker(orders)
    await worker.serve()
    if worker.orphaned:
        shutil.rmtree(orders.folder, ignore_errors=True)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the supervisor too, which stops the workers in order
    orders: Orders = pickle.load(sys.stdin.buffer)
    gc.set_threshold(*orders.gc_threshold)
    log_to_stderr()
    try:
        run_loop(_work(orders))
    except ReeflineError as error:
        _answer_the_supervisor(error)
        sys.exit(1)


if __name__ == "__main__":
    main()

"""The process that runs Laya. `process.py` starts it.

It prints its process id, reads one line of orders, loads the model, prints another line and serves on the socket that
it was handed. Everything else that it has to say goes to stderr. It ends when its stdin does, which the system sees to
however the parent dies.
"""

import asyncio
import json
import os
import signal
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from typing import Any, TextIO

from aiohttp import web

from reefline.judge.local.server import application
from reefline.judge.runtimes import MODULES


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, or for the agent that it runs
    # Take the pipes for ourselves, so that no library can print into one or block on the other.
    from_parent, to_parent = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    try:
        print(os.getpid(), file=to_parent, flush=True)
        orders = json.loads(from_parent.readline())
        threading.Thread(target=_end_with, args=(from_parent,), daemon=True).start()
        asyncio.run(_serve(orders, to_parent))
    except Exception as error:
        print(f"\n{type(error).__name__}: {' '.join(str(error).split())}", file=sys.stderr, flush=True)
    finally:
        os._exit(1)  # an orderly exit would wait for the pass under way, and MLX may abort in it


def _end_with(pipe: TextIO) -> None:
    pipe.read()
    os._exit(0)


async def _serve(orders: dict[str, Any], to_parent: TextIO) -> None:
    if sys.platform == "win32":
        listener = socket.fromshare(bytes.fromhex(orders["socket"]))
    else:
        listener = socket.socket(fileno=orders["socket"])
    worker = ThreadPoolExecutor(1)  # MLX wants to run on the thread that loaded the model
    agent = worker.submit(lambda: import_module(MODULES[orders["runtime"]]).load(orders["model"])).result()
    runner = web.AppRunner(application(agent, worker, orders["key"]), handler_cancellation=True, access_log=None)
    await runner.setup()
    await web.SockSite(runner, listener).start()
    print("serving", file=to_parent, flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    main()

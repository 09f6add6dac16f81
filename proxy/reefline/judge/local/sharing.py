"""One Laya child for all the workers of a proxy."""

import asyncio
import secrets
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from reefline.judge import runtimes
from reefline.settings.model import Settings

CHECK_EVERY_S = 300.0


class LayaAddress(NamedTuple):
    url: str
    key: str
    runtime: str


@asynccontextmanager
async def sharing_laya(settings: Settings, quiet: bool = False) -> AsyncIterator[LayaAddress | None]:
    """Keep the child going, and give at once the address that each worker's `Judge` takes.

    It gives None if the judge is not local Laya. Questions queue on the socket while the child loads or is replaced.
    """
    if not (runtime := runtimes.for_judge(settings.judge)):
        yield None
        return
    from reefline.judge.sources import Local
    from reefline.judge.supervisor import Supervisor
    from reefline.judge.systemone.profiles import PATH

    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = LayaAddress(f"http://127.0.0.1:{listener.getsockname()[1]}{PATH}", secrets.token_urlsafe(32), runtime)
        supervisor = Supervisor(Local(settings, runtime, listener, address.key), quiet, check_every_s=CHECK_EVERY_S)
        running = asyncio.create_task(supervisor.run())
        try:
            yield address
        finally:
            supervisor.stop()
            running.cancel()
            await asyncio.wait([running])

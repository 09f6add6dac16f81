"""Turns the settings into somewhere to send questions: local Laya, another process's Laya, or a server at a URL."""

import os
import secrets
import socket
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from typing import Protocol
from urllib.parse import urlsplit

from reefline.errors import SettingsError
from reefline.judge import runtimes
from reefline.judge.local.process import LocalLaya
from reefline.judge.local.sharing import LayaAddress
from reefline.judge.systemone.cap import DailyCap
from reefline.judge.systemone.client import Client, Server, connect
from reefline.judge.systemone.profiles import LAYA, PATH, endpoint, profile_for
from reefline.settings.model import Settings
from reefline.store.base import Store
from reefline.transport import network

Use = Callable[[Client], Awaitable[None]]
Progress = Callable[[str], None]


class Source(Protocol):
    kind: str
    name: str
    record_name: str
    """What its track record is kept under."""
    cap: DailyCap | None
    is_ours: bool
    """Whether Reefline runs it. Nobody else's server is checked again unless there are questions for it."""

    async def run(self, use: Use, progress: Progress) -> None:
        """Lend a client to `use` until it returns, or raise `JudgeError`. `progress` hears how a download is going."""


class _Laya:
    cap: DailyCap | None = None
    is_ours = True

    def __init__(self, settings: Settings, runtime: str) -> None:
        self.runtime, self.model = runtime, runtimes.checkpoint(settings.judge_model)
        self.kind = f"laya-{runtime}"
        self.name = f"local Laya ({self.model}, on {runtime})"
        self.record_name = f"Laya ({runtimes.checkpoint_name(self.model)})"


class Local(_Laya):
    """Runs the child: on the given socket, or else on a new one each time."""

    def __init__(self, settings: Settings, runtime: str, listener: socket.socket | None = None, key: str = "") -> None:
        super().__init__(settings, runtime)
        self._listener, self._key = listener, key or secrets.token_urlsafe(32)

    async def run(self, use: Use, progress: Progress) -> None:
        with nullcontext(self._listener) if self._listener else socket.create_server(("127.0.0.1", 0)) as listener:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}{PATH}"
            async with connect(Server(url, LAYA, self.model, self._key)) as client:
                await LocalLaya(self.runtime, self.model, progress).run(listener, self._key, lambda: use(client))


class Shared(_Laya):
    """Asks the child that this worker's parent runs."""

    def __init__(self, settings: Settings, address: LayaAddress) -> None:
        super().__init__(settings, address.runtime)
        self._server = Server(address.url, LAYA, self.model, address.key)

    async def run(self, use: Use, progress: Progress) -> None:
        async with connect(self._server) as client:
            await use(client)


class Remote:
    is_ours = False

    def __init__(self, settings: Settings, store: Store) -> None:
        url = settings.judge
        try:
            address = urlsplit(url)
            _ = address.port
        except ValueError as error:
            raise SettingsError(f"judge must be auto, off, laya or a valid URL: {error}") from None
        profile = profile_for(url, settings.judge_model)
        key = read_key(settings)
        if profile.host and address.hostname == profile.host and not (key and address.scheme == "https"):
            raise SettingsError(f"{profile.name} needs an https:// URL, and its key in {settings.judge_key_env}")
        # A server on this machine costs nothing to ask, unless the user says otherwise by setting a cap.
        free = network.is_loopback(address.hostname or "") and not profile.host
        cap_is_set = "judge_daily_cap" in settings.explicit or settings.judge_daily_cap != Settings().judge_daily_cap
        self.cap = DailyCap(store, settings.judge_daily_cap) if cap_is_set or not free else None
        model = settings.judge_model or profile.model
        self._server = Server(
            endpoint(url), profile, model, key, self.cap, network.proxy_for(url), network.tls(settings)
        )
        self.kind = "server" if profile is LAYA else profile.name.lower()
        self.name = self.record_name = f"{model} at {address.scheme}://{address.netloc.rpartition('@')[2]}"
        if self.cap:
            self.name += f", at most {self.cap.limit} calls a day"

    async def run(self, use: Use, progress: Progress) -> None:
        async with connect(self._server) as client:
            await use(client)


def source_for(settings: Settings, store: Store, laya: LayaAddress | None) -> Source:
    if laya:
        return Shared(settings, laya)
    runtime = runtimes.for_judge(settings.judge)
    return Local(settings, runtime) if runtime else Remote(settings, store)


def read_key(settings: Settings) -> str:
    key = os.environ.get(settings.judge_key_env, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise SettingsError(f"{settings.judge_key_env} must hold the judge's key, as one line of ASCII")
    return key

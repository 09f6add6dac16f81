"""Turns the settings into somewhere to send questions: local Laya, or a server at a URL."""

import os
import secrets
import socket
from collections.abc import Awaitable, Callable
from typing import Protocol
from urllib.parse import urlsplit

from reefline.errors import SettingsError
from reefline.judge.cap import DailyCap
from reefline.judge.client import Client, Server, connect
from reefline.judge.local import LocalLaya
from reefline.judge.profiles import LAYA, PATH, endpoint, profile_for
from reefline.settings.model import Settings
from reefline.store.base import Store
from reefline.transport import network

Use = Callable[[Client], Awaitable[None]]


class Source(Protocol):
    kind: str
    name: str
    cap: DailyCap | None

    async def run(self, use: Use) -> None:
        """Lend a client to `use` until it returns, or raise `JudgeError`."""


class Local:
    cap: DailyCap | None = None

    def __init__(self, laya: LocalLaya) -> None:
        self.kind = f"laya-{laya.runtime}"
        self.name = f"local Laya ({laya.model}, on {laya.runtime})"
        self._laya = laya

    async def run(self, use: Use) -> None:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}{PATH}"
            server = Server(url, LAYA, self._laya.model, secrets.token_urlsafe(32))
            async with connect(server) as client:
                await self._laya.run(listener, server.key, lambda: use(client))


class Remote:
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
        self.name = f"{model} at {address.scheme}://{address.netloc}"
        if self.cap:
            self.name += f", at most {self.cap.limit} calls a day"

    async def run(self, use: Use) -> None:
        async with connect(self._server) as client:
            await use(client)


def read_key(settings: Settings) -> str:
    key = os.environ.get(settings.judge_key_env, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise SettingsError(f"{settings.judge_key_env} must hold the judge's key, as one line of ASCII")
    return key

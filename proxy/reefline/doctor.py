"""Checks of the set-up. Each finding that is not `ok` comes with its fix."""

import asyncio
import shutil
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Literal
from urllib.parse import urlsplit

import aiohttp
from msgspec import Struct

from reefline.errors import SettingsError, StoreError
from reefline.judge import probe
from reefline.launch.routing import refuse_redirection
from reefline.server.access import Gate
from reefline.settings.model import Settings
from reefline.store import Query, Store, opened
from reefline.transport import network
from reefline.transport.routes import PROVIDERS, Route, Router
from reefline.transport.signing import Signer
from reefline.wire.tokens import load_o200k

_CONNECT_S = 5
_VOCABULARY_S = 20
_RECENT_REQUESTS = 1000
_LOW_DISK = 200 << 20


class Finding(Struct):
    check: str
    level: Literal["ok", "warning", "fault"]
    detail: str
    fix: str = ""


async def examine(settings: Settings, progress: Callable[[str], None]) -> AsyncIterator[Finding]:
    yield _configuration(settings)
    async with opened(settings) as store:
        yield await _state(settings, store)
        router = Router(settings)
        routes = (router.defaults | router.named).values()
        for finding in await asyncio.gather(*(_route(settings, route) for route in routes)):
            yield finding
        for finding in await _windows(settings, store):
            yield finding
        yield await _vocabulary(settings)
        yield await _judge(settings, store, progress)


def _configuration(settings: Settings) -> Finding:
    try:
        Gate(settings)
        Signer(settings)
        network.tls(settings)
    except SettingsError as error:
        return Finding("configuration", "fault", "the proxy would not start", str(error))
    try:
        refuse_redirection(settings)
    except SettingsError as error:
        return Finding("configuration", "warning", "`reefline run` would not start here", str(error))
    read = " over ".join(settings.config_files)
    return Finding("configuration", "ok", read or "no file; flags, variables and defaults apply")


async def _state(settings: Settings, store: Store) -> Finding:
    folder = settings.state_path
    try:
        await store.values.put("doctor", b"", 1)
        await store.journal.latest()
    except StoreError as error:
        local = f"Make {folder} a folder that you can write to, move a damaged file out of it, or set state_dir"
        return Finding("state", "fault", str(error), "Start the server, or correct store" if settings.store else local)
    if settings.store:
        return Finding("state", "ok", "the shared store takes writes")
    if (free := shutil.disk_usage(folder).free) < _LOW_DISK:
        return Finding("state", "warning", f"{folder} has {free >> 20} MB free", "Free some space, or lower keep_mb")
    return Finding("state", "ok", str(folder))


async def _route(settings: Settings, route: Route) -> Finding:
    """Any HTTP answer will do, so no key is needed. A provider that the user has not named is not contacted."""
    where = f"{route.name} -> {route.base}"
    if route.name not in settings.routes and route.name in PROVIDERS:
        return Finding("route", "ok", f"{where} (built in; not contacted)")
    try:
        address = urlsplit(route.base)
        if network.is_loopback(address.hostname or "") and address.port == settings.port:
            return Finding("route", "fault", f"{where} is Reefline's own port", "Name the provider, or change port")
        async with aiohttp.request(
            "HEAD",
            route.base,
            allow_redirects=False,
            proxy=network.proxy_for(route.base),
            ssl=network.tls(settings),
            timeout=aiohttp.ClientTimeout(total=_CONNECT_S),
        ):
            return Finding("route", "ok", f"{where} answers")
    except aiohttp.ClientConnectorCertificateError:
        return Finding("route", "fault", f"{where} has an untrusted certificate", "Name its authority in ca_file")
    except (aiohttp.ClientError, TimeoutError, ValueError, SettingsError) as error:
        cause = error.strerror if isinstance(error, aiohttp.ClientConnectorError) else type(error).__name__
        fix = "Start the server, or check its URL, and HTTPS_PROXY if you need one"
        return Finding("route", "fault", f"{where} does not answer ({cause})", fix)


async def _windows(settings: Settings, store: Store) -> list[Finding]:
    """Of the models in recent requests, as they were last known."""
    records = []
    with suppress(StoreError):  # the check of the state has told of it
        records = await store.journal.newest(Query(), _RECENT_REQUESTS)
    last = {(each.route, each.model): each for each in records if each.model and each.outcome != "passed"}
    findings = []
    for (route, model), record in last.items():
        own = settings.policy(route, model).window
        if size := own or record.window:
            source = "set" if own else record.window_source
            findings.append(Finding("window", "ok", f"{model} on {route}: {size:,} tokens ({source})"))
        else:
            detail = f"{model} on {route}: unknown, so nothing is shortened until the server refuses a request"
            findings.append(Finding("window", "warning", detail, f'Pass --window, or set window in [models."{model}"]'))
    general = f"{settings.window:,} tokens (set)" if settings.window else "found for each model at its first request"
    return findings or [Finding("window", "ok", general)]


async def _vocabulary(settings: Settings) -> Finding:
    if settings.tokenizer == "bytes":
        return Finding("vocabulary", "ok", "none is needed for counting by bytes")
    loaded = threading.Event()

    def load() -> None:
        with suppress(OSError, ValueError):
            load_o200k()
            loaded.set()

    loading = threading.Thread(target=load, daemon=True)  # a download may never end
    loading.start()
    await asyncio.to_thread(loading.join, _VOCABULARY_S)
    if loaded.is_set():
        return Finding("vocabulary", "ok", "o200k")
    fix = "Point TIKTOKEN_CACHE_DIR at a copy of an online machine's tiktoken cache, or set tokenizer to bytes"
    return Finding("vocabulary", "warning", "o200k cannot be loaded, so new text is estimated from its bytes", fix)


async def _judge(settings: Settings, store: Store, progress: Callable[[str], None]) -> Finding:
    try:
        result = await probe(settings, store, progress)
    except SettingsError as error:
        return Finding("judge", "fault", "the proxy would not start", str(error))
    if result.ok:
        return Finding("judge", "ok", f"{result.detail} answered in {result.latency_ms:.0f} ms")
    if result.kind == "off":
        return Finding("judge", "ok", result.detail)
    local = "Check judge_model, and that its weights can be downloaded"
    remote = f"Check its URL, judge_model and the key in {settings.judge_key_env}"
    fix = f"{local if result.kind.startswith('laya') else remote}; or set judge to off"
    return Finding("judge", "fault", result.detail, fix)

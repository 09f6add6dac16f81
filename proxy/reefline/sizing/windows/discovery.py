"""Asks a route's own upstream for a model's window: the size that it is loaded with, not the trained one."""

import ipaddress
import json
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

import aiohttp

from reefline.settings.model import Settings
from reefline.sizing.windows.window import Reserves, Window, WindowQuery
from reefline.transport import network
from reefline.transport.routes import PROVIDERS, Route
from reefline.wire.json_spans import dumps

FAILURES = (aiohttp.ClientError, TimeoutError, ValueError, RecursionError)
_TIMEOUT = aiohttp.ClientTimeout(total=10)
_LARGEST_ANSWER = 16 << 20

# Where the entry of a model states its window. The first row with a figure counts, and its smallest figure.
_ENTRY_FIELDS: tuple[tuple[str, Reserves, tuple[str, ...]], ...] = (
    ("vllm", "some", ("max_model_len",)),
    ("llama.cpp", "some", ("meta.n_ctx",)),
    ("anthropic", "none", ("max_input_tokens",)),
    ("gemini", "none", ("inputTokenLimit",)),
    ("openrouter", "all", ("top_provider.context_length",)),
    ("models", "none", ("capabilities.limits.max_prompt_tokens",)),
    ("models", "some", ("context_length", "context_window", "max_context_length")),
)


def _at(value: Any, path: str) -> Any:
    for name in path.split("."):
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _list(value: Any, path: str) -> list[Any]:
    found = _at(value, path)
    return found if isinstance(found, list) else []


def _smallest(*sizes: Any) -> int | None:
    return min((size for size in sizes if type(size) is int and 256 <= size < 1 << 31), default=None)


def _entry(entry: Any, model: str) -> Window | None:
    for server, reserves, paths in _ENTRY_FIELDS:
        if size := _smallest(*(_at(entry, path) for path in paths)):
            return Window(_smallest(size, _at(entry, "context_length")), f"upstream:{server}", reserves)
    return None


def _listing(answer: Any, model: str) -> Window | None:
    entries = answer if isinstance(answer, list) else _list(answer, "data")
    for name in (model, model.partition(":")[0]):  # OpenRouter takes suffixes such as :nitro that it doesn't list
        for entry in entries:
            if name == _at(entry, "id") or name in _list(entry, "aliases"):
                return _entry(entry, model)
    # A server with one model of its own tends to answer to any name.
    only = _entry(entries[0], model) if len(entries) == 1 else None
    return only if only and only.source in ("upstream:vllm", "upstream:llama.cpp") else None


def _llama_cpp(answer: Any, model: str) -> Window | None:
    size = _smallest(_at(answer, "default_generation_settings.n_ctx"))
    return Window(size, "upstream:llama.cpp") if size else None


def _ollama(answer: Any, model: str) -> Window | None:
    if not isinstance(_at(answer, "models"), list):
        return None
    names = (model.lower(), f"{model.lower()}:latest")
    loaded = [entry for entry in answer["models"] if str(_at(entry, "name") or _at(entry, "model")).lower() in names]
    return Window(
        _smallest(*(_at(entry, "context_length") for entry in loaded)),
        "upstream:ollama",
        authoritative=True,
        truncates=True,
    )


def _lm_studio(answer: Any, model: str) -> Window | None:
    entries = [entry for entry in _list(answer, "models") if _at(entry, "loaded_instances") is not None]
    sizes = [
        _at(instance, "config.context_length")
        for entry in entries
        for instance in _list(entry, "loaded_instances")
        if model in (_at(instance, "id"), _at(entry, "key"))
    ]
    return Window(_smallest(*sizes), "upstream:lmstudio", authoritative=True, truncates=True) if entries else None


class Probe(NamedTuple):
    path: str
    read: Callable[[Any, str], Window | None]
    """Gives a window of no size if this is the right kind of server, but the model is not loaded."""
    in_api: bool = True
    """Whether the path is part of the versioned API, or lies beside it."""


LISTING = Probe("/v1/models", _listing)
ANTHROPIC = Probe("/v1/models/{model}", _entry)
GEMINI = Probe("/v1beta/models/{model}", _entry)
OLLAMA = Probe("/api/ps", _ollama, in_api=False)
LLAMA_CPP = Probe("/props?model={model}", _llama_cpp, in_api=False)
LM_STUDIO = Probe("/api/v1/models", _lm_studio, in_api=False)

_HOSTED = {
    urlsplit(PROVIDERS[name]).hostname: probes
    for name, probes in {"anthropic": [ANTHROPIC], "gemini": [GEMINI], "openai": [], "chatgpt": []}.items()
}


def is_nearby(route: Route) -> bool:
    """Whether the upstream is on this machine or its own network, as far as its address shows."""
    host = urlsplit(route.base).hostname or ""
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith((".local", ".internal", ".lan"))


def probes_for(query: WindowQuery, user_set: bool) -> list[Probe]:
    """What is worth asking, in order. A window that the user set stands, unless Ollama would silently cut below it."""
    route, model, headers = query.route, query.model, query.headers
    hosted = _HOSTED.get(urlsplit(route.base).hostname)
    if user_set:
        like_ollama = ":11434" in route.base or ":" in model or "ollama" in f"{route}{headers.get('authorization')}"
        return [OLLAMA] if hosted is None and (like_ollama or is_nearby(route)) else []
    if hosted is not None:
        return hosted
    probes = [LISTING, OLLAMA, LLAMA_CPP, LM_STUDIO]
    if "anthropic-version" in headers:
        probes.append(ANTHROPIC)
    if "x-goog-api-key" in headers or model.startswith("gemini"):
        probes.append(GEMINI)
    return probes


class Discovery:
    def __init__(self, settings: Settings, session: aiohttp.ClientSession) -> None:
        self.settings, self._session = settings, session
        self._down: set[Route] = set()

    async def ask(self, query: WindowQuery, probes: list[Probe]) -> tuple[Probe, Window] | None:
        """The first probe that the server answers, and its answer."""
        route = query.route
        self._down.discard(route)
        for probe in probes:
            path = probe.path.format(model=quote(query.model, safe="", errors="replace"))
            try:
                answer = await self.fetch(route.url(path) if probe.in_api else route.root + path, query)
            except aiohttp.ClientConnectorError:
                self._down.add(route)
                break
            except TimeoutError:
                break
            except FAILURES:
                continue
            if window := probe.read(answer, query.model):
                return probe, window
        return None

    def reached(self, route: Route) -> bool:
        """Whether the upstream was there when it was last asked."""
        return route not in self._down

    async def fetch(
        self, url: str, query: WindowQuery, body: Any = None, timeout: aiohttp.ClientTimeout = _TIMEOUT
    ) -> Any:
        """The JSON of a GET, or of a POST if there is a body. Raises one of `FAILURES`."""
        headers = query.probe_headers() | {"accept": "application/json", "accept-encoding": "gzip"}
        async with self._session.request(
            "POST" if body else "GET",
            url,
            headers=headers | ({"content-type": "application/json"} if body else {}),
            data=dumps(body) if body else None,
            proxy=network.proxy_for(url),
            ssl=network.tls(self.settings),
            allow_redirects=False,
            auto_decompress=True,
            timeout=timeout,
        ) as response:
            answer = bytearray()
            async for chunk in response.content.iter_any():
                answer += chunk
                if len(answer) > _LARGEST_ANSWER:
                    return None
            if response.status == 503:  # llama.cpp, while it loads
                self._down.add(query.route)
            return json.loads(answer) if response.status == 200 else None

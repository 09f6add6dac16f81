"""The proxy inside your own program, and the recall tool for its agent.

The proxy has a thread and an event loop of its own, so it serves sync and async clients alike. It changes nothing that
belongs to the whole process: no signal handler, logging set-up, variable, or setting of the interpreter.
"""

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from copy import deepcopy
from difflib import get_close_matches
from typing import Any, Literal, Protocol, Self, TypeVar, cast

from reefline.errors import ReeflineError, SettingsError
from reefline.journal.metrics import Totals
from reefline.launch.client import Base
from reefline.launch.routing import refuse_redirection, routed
from reefline.launch.sdks import VARIABLES
from reefline.recall import TOOL_DESCRIPTION, TOOL_PARAMETERS, recall, wanted_by_agent
from reefline.server.app import Server, serving
from reefline.settings import sources
from reefline.settings.model import FIELDS, Preference, Settings

__all__ = ["Proxy", "ReeflineError", "recall_schema"]

T = TypeVar("T", covariant=True)

TOOL_NAME = "reefline_recall"
_FINISH_S = 2.0  # the clients are in this process, so a stream that is still open at the end has been abandoned
_ONLY_FOR_SERVE = ("host", "workers", "access_token", "callers", "trusted_network", "allowed_hosts")
_USUAL_PATHS = {provider: version for provider, (version, _) in VARIABLES.items()}


class RecallTool(Protocol[T]):
    """A plain function. Frameworks read its name, docstring and type hints."""

    __name__: str

    def __call__(self, id: str, lines: str = "", search: str = "", page: int = 1) -> T: ...


def recall_schema(api: Literal["anthropic", "chat", "responses", "gemini"]) -> dict[str, Any]:
    """The recall tool's definition, as an item of `tools` in that API's requests."""
    named, parameters = {"name": TOOL_NAME, "description": TOOL_DESCRIPTION}, deepcopy(TOOL_PARAMETERS)
    schemas: dict[str, dict[str, Any]] = {
        "anthropic": {**named, "input_schema": parameters},
        "chat": {"type": "function", "function": {**named, "parameters": parameters}},
        "responses": {"type": "function", **named, "parameters": parameters, "strict": False},
        "gemini": {"functionDeclarations": [{**named, "parameters": parameters}]},
    }
    if api not in schemas:
        raise ValueError(f"api must be one of {', '.join(schemas)}, not {api!r}")
    return schemas[api]


class Proxy:
    """Runs Reefline on a free loopback port for the length of a `with` or `async with` block.

    Keywords are Reefline's settings. They outrank `REEFLINE_*` variables, which outrank `reefline.toml`. Ready-made
    `Settings` are used just as they are. A wrong setting, or a proxy that cannot start, raises `ReeflineError`.
    """

    def __init__(
        self,
        settings: Settings | None = None,
        /,
        *,
        upstream: str | None = None,
        window: int | None = None,
        prefer: Preference | None = None,
        state_dir: str | os.PathLike[str] | None = None,
        config: str | os.PathLike[str] | None = None,
        **others: Any,
    ) -> None:
        named = {"upstream": upstream, "window": window, "prefer": prefer, "state_dir": state_dir, "config": config}
        given = {name: value for name, value in (named | others).items() if value is not None}
        if settings and given:
            raise TypeError("give either Settings or keywords, not both")
        self._settings, self._paths = (settings, _USUAL_PATHS) if settings else _settings_from(given)
        self._thread = threading.Thread(target=self._run, name="reefline", daemon=True)
        self._started: Future[Server] = Future()
        self._stop_asked: Future[None] = Future()
        self._stopped: Future[None] = Future()

        def reefline_recall(id: str, lines: str = "", search: str = "", page: int = 1) -> str:
            return self._ask_recall({"id": id, "lines": lines, "search": search, "page": page}).result()

        async def recall_async(id: str, lines: str = "", search: str = "", page: int = 1) -> str:
            asked = self._ask_recall({"id": id, "lines": lines, "search": search, "page": page})
            return await asyncio.wrap_future(asked)

        self.recall: RecallTool[str] = _as_tool(reefline_recall)
        """Give this to your agent as a tool. It returns text that was cut, or says why it cannot."""
        self.recall_async: RecallTool[Awaitable[str]] = _as_tool(recall_async)
        """The same tool, for frameworks that want a coroutine function."""

    @property
    def anthropic_url(self) -> str:
        return self.url + self._paths["anthropic"]

    @property
    def openai_url(self) -> str:
        """For Chat Completions and Responses, at OpenAI or any compatible server."""
        return self.url + self._paths["openai"]

    @property
    def gemini_url(self) -> str:
        return self.url + self._paths["gemini"]

    @property
    def url(self) -> str:
        """The proxy's root, for Ollama's own API and for named routes."""
        return self.server.url

    @property
    def dashboard_url(self) -> str:
        return self.server.dashboard_url

    @property
    def totals(self) -> Totals:
        """Requests, reliefs and tokens so far. They are complete once the proxy has stopped."""
        return self.server.totals

    @property
    def server(self) -> Server:
        """The proxy's insides, for Reefline's own test fixtures. They may change in any release."""
        if not self._started.done():
            raise ReeflineError("the proxy has not been started: use it in a `with` block, or call start()")
        return self._started.result()

    def start(self) -> Self:
        """Returns once the proxy listens. For a notebook; elsewhere `with` is simpler."""
        if self._thread.ident:
            raise ReeflineError("a Proxy can be started only once; make a new one")
        self._thread.start()
        try:
            self._started.result()
        except BaseException:
            self._ask_to_stop()
            raise
        return self

    def stop(self) -> None:
        """Returns once the journal and any tape have been written."""
        self._ask_to_stop()
        if self._thread.ident:
            self._thread.join()
            self._stopped.result()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    async def __aenter__(self) -> Self:
        try:
            return await asyncio.to_thread(self.start)
        except asyncio.CancelledError:
            self._ask_to_stop()
            raise

    async def __aexit__(self, *_: object) -> None:
        self._ask_to_stop()
        await asyncio.to_thread(self.stop)

    def _ask_to_stop(self) -> None:
        with suppress(InvalidStateError):
            self._stop_asked.set_result(None)

    def _run(self) -> None:
        """Hands any error to whoever waits in `start` or `stop`. uvloop would take over the process's SIGCHLD."""
        try:
            asyncio.run(self._serve())
        except BaseException as error:
            (self._stopped if self._started.done() else self._started).set_exception(error)
        if not self._stopped.done():
            self._stopped.set_result(None)

    async def _serve(self) -> None:
        self._loop = asyncio.get_running_loop()
        async with serving(self._settings, quiet=True, finish_s=_FINISH_S) as server:
            self._started.set_result(server)
            await asyncio.wrap_future(self._stop_asked)

    def _ask_recall(self, arguments: Mapping[str, Any]) -> Future[str]:
        store = self.server.store
        if self._stop_asked.done():
            raise ReeflineError("the proxy has stopped: call its recall tool inside the `with` block")

        async def answer() -> str:
            try:
                found = await recall(store, wanted_by_agent(arguments))
            except ReeflineError as error:  # most frameworks end the whole run when a tool raises
                return str(error)
            note = "\n[This tool returns only text. Do not retry: open the image from its source.]"
            return (found.text + note * bool(found.image)).encode(errors="backslashreplace").decode()

        return asyncio.run_coroutine_threadsafe(answer(), self._loop)


def _as_tool(function: Callable[..., T]) -> RecallTool[T]:
    """The docstring has Google's style, from which frameworks take each parameter's description."""
    described = {name: about.get("description") for name, about in TOOL_PARAMETERS["properties"].items()}
    arguments = "".join(f"\n    {name}: {about}" for name, about in described.items() if about)
    function.__name__ = function.__qualname__ = TOOL_NAME
    function.__doc__ = f"{TOOL_DESCRIPTION}\n\nArgs:{arguments}\n"
    return cast(RecallTool[T], function)


def _settings_from(given: Mapping[str, Any]) -> tuple[Settings, Mapping[str, str]]:
    """The settings, and each provider's path on the proxy.

    Without `upstream`, a key goes where the SDK would have sent it: to the base URL in the SDK's own variable.
    """
    for name in given.keys() - FIELDS.keys() - {"config"}:
        hint = "".join(f". Did you mean {close}?" for close in get_close_matches(name, FIELDS, 1))
        raise SettingsError(f"{name} is not a setting{hint}")
    for name in given.keys() & _ONLY_FOR_SERVE:
        raise SettingsError(f"{name} is only for `reefline serve`: a Proxy is one thread that listens on loopback")
    settings = sources.load({name: os.fspath(v) if isinstance(v, os.PathLike) else v for name, v in given.items()})
    refuse_redirection(settings)
    bases = {}
    for provider, (version, names) in VARIABLES.items() if "upstream" not in settings.explicit else ():
        source = next((name for name in names if os.environ.get(name)), names[0])
        bases[provider] = Base(os.environ.get(source), source, version)
    private, paths = routed(settings, bases)
    return private.but(port=settings.port if "port" in given else 0), _USUAL_PATHS | paths

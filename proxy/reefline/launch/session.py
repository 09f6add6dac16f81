"""One run: a proxy, and the agent behind it."""

import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from reefline.launch import client_for
from reefline.launch.client import Command, Wiring
from reefline.launch.process import Agent
from reefline.launch.routing import routed
from reefline.server.app import Server, serving
from reefline.settings.model import Settings

# Clients don't start without a key, although a replay needs none.
_KEYS = ("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "CODEX_API_KEY", "GEMINI_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY")


async def run_behind_proxy(command: Command, settings: Settings) -> tuple[int, Server]:
    """The agent's exit code, and the proxy, which has stopped."""
    if settings.replay and not settings.record_misses:
        command = command.with_variables({name: "unused-in-replay" for name in _KEYS if not command.environ.get(name)})
    client, agent = client_for(command), Agent()
    settings, paths = routed(settings, client.bases())
    with agent.taking_signals(), TemporaryDirectory(prefix="reefline-") as scratch:
        async with serving(settings, quiet=True) as server:
            urls = {provider: server.url + path for provider, path in paths.items()}
            with client.wired(Wiring(urls, recall_command(settings, Path(scratch)), Path(scratch))) as wired:
                code = await agent.run(wired.with_variables(_shared(settings, command.environ)))
    return code, server


def recall_command(settings: Settings, scratch: Path) -> list[str]:
    """A store's URL may hold a password, so it goes in a private file. That also keeps other files from being read."""
    config = scratch / "recall.toml"
    config.write_text(f"store = {json.dumps(settings.store, ensure_ascii=False)}" if settings.store else "", "utf-8")
    state = str(settings.state_path.absolute())
    return [sys.executable, "-P", "-m", "reefline", "mcp", "--state-dir", state, "--config", str(config)]


def _shared(settings: Settings, environ: Mapping[str, str]) -> dict[str, str]:
    """Let `reefline` commands inside the run see its state, and keep the way to the proxy off any HTTP proxy."""
    variables = {"REEFLINE_STATE_DIR": str(settings.state_path.absolute()), "REEFLINE_RUN": str(os.getpid())}
    if settings.store and "REEFLINE_STORE" in environ:
        variables["REEFLINE_STORE"] = settings.store
    if any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in environ):
        for name in ("no_proxy", "NO_PROXY"):
            hosts = environ.get(name) or environ.get(name.swapcase(), "")
            variables[name] = hosts if hosts == "*" else f"{hosts},127.0.0.1".removeprefix(",")
    return variables

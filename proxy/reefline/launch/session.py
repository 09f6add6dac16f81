"""One run: a proxy, and the agent behind it."""

import json
import os
import shlex
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from reefline.launch import client_for
from reefline.launch.client import Command, Wiring
from reefline.launch.process import Agent
from reefline.launch.routing import routed, with_compaction
from reefline.launch.sdks import DUMMY_KEY, KEYS, past_http_proxies
from reefline.server.app import Server, serving
from reefline.settings.model import Settings

_REEFLINE = (sys.executable, "-P", "-m", "reefline")
_CONFIG = "recall.toml"


class Ending(NamedTuple):
    code: int
    """The agent's exit code, or minus the signal that ended it."""
    server: Server
    """The proxy, which has stopped."""
    resume: str


async def run_behind_proxy(command: Command, settings: Settings, announce: Callable[[Server], None]) -> Ending:
    if settings.replay and not settings.record_misses:
        command = command.with_variables({name: DUMMY_KEY for name in KEYS if not command.environ.get(name)})
    client, agent = client_for(command), Agent()
    settings, paths = routed(settings, client.bases())
    if not settings.replay:  # a tape holds the settings that it was made with
        settings = with_compaction(settings, client.compaction())
    settings = settings.but(recall_command=settings.recall_command or "reefline recall")
    with agent.taking_signals(), TemporaryDirectory(prefix="reefline-") as folder:
        scratch = Path(folder)
        async with serving(settings, quiet=True) as server:
            urls = {provider: server.url + path for provider, path in paths.items()}
            with client.wired(Wiring(urls, recall_server(settings, scratch), scratch)) as wired:
                announce(server)
                code = await agent.run(wired.with_variables(_shared(settings, command.environ, scratch)))
    return Ending(code, server, client.resume)


def recall_server(settings: Settings, scratch: Path) -> list[str]:
    """A store's URL may hold a password, so it goes in a private file. That also keeps other files from being read."""
    config = scratch / _CONFIG
    config.write_text(f"store = {json.dumps(settings.store, ensure_ascii=False)}" if settings.store else "", "utf-8")
    state = str(settings.state_path.absolute())
    return [*_REEFLINE, "mcp", "--state-dir", state, "--config", str(config)]


def _shared(settings: Settings, environ: Mapping[str, str], scratch: Path) -> dict[str, str]:
    """Let `reefline` commands inside the run see its state, and keep the way to the proxy off any HTTP proxy."""
    variables = {"REEFLINE_STATE_DIR": str(settings.state_path.absolute()), "REEFLINE_RUN": str(os.getpid())}
    if settings.store and "REEFLINE_STORE" in environ:
        variables["REEFLINE_STORE"] = settings.store
    elif settings.store:
        variables["REEFLINE_CONFIG"] = str(scratch / _CONFIG)
    variables["PATH"] = os.pathsep.join([environ.get("PATH", os.defpath), str(_command_folder(scratch))])
    return variables | past_http_proxies(environ)


def _command_folder(scratch: Path) -> Path:
    """A folder that holds `reefline`, so that `reefline recall` works in the agent's shell wherever it is installed."""
    script = scratch / "bin/reefline"
    script.parent.mkdir()
    script.write_text(f'#!/bin/sh\nexec {shlex.join(_REEFLINE)} "$@"\n', "utf-8")
    script.chmod(0o700)
    return script.parent

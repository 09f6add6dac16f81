"""Codex. Its provider keeps its name and all of its settings but the address, so sessions resume as before."""

import json
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, reduce
from pathlib import Path
from typing import Any

from reefline.errors import SettingsError
from reefline.launch import files
from reefline.launch.client import SERVER, Base, Client, Command, Wiring, number
from reefline.launch.routing import is_local
from reefline.transport.routes import PROVIDERS

SYSTEM_CONFIG = Path("/etc/codex/config.toml")
_IGNORED_VARIABLE = "OPENAI_BASE_URL"
_OVERRIDE = ("-c", "--config")
_SHARE, _USUAL_WINDOW = 0.9, 272_000  # it compacts at this share of its window, and a limit can only lower that


class Codex(Client):
    resume = "codex resume --last"

    def bases(self) -> dict[str, Base]:
        provider, key = self._provider
        url, variable = files.at(self._config, *key.split(".")), self.command.environ.get(_IGNORED_VARIABLE)
        if not url and variable and not is_local(variable) and variable.rstrip("/") != PROVIDERS["openai"]:
            raise SettingsError(
                f"{_IGNORED_VARIABLE} is set, but Codex itself ignores it, so it is unclear where your key belongs. "
                f"Pass -c {key}=URL to codex, or unset the variable"
            )
        local = variable if variable and is_local(variable) else None
        return {provider: Base(url or local, f"Codex's {key}" if url else _IGNORED_VARIABLE, "/v1")}

    def compaction(self) -> dict[str, float]:
        folder = self.command.folder.joinpath(*(option.value for option in self.command.options("-C", "--cd")[-1:]))
        upwards = (folder, *folder.parents)
        depth = next((at for at, path in enumerate(upwards) if (path / ".git").exists()), 0)
        paths = (path / ".codex/config.toml" for path in upwards[depth::-1] if path != self.command.home)
        config = files.merged(self._filed, *(files.read(path, tomllib.loads) for path in paths), self._overrides)
        window, limit = (number(config.get(f"model_{name}")) for name in ("context_window", "auto_compact_token_limit"))
        point = _SHARE * (window or _USUAL_WINDOW)
        return {"*": min(point, limit or point)} if window or limit else {}

    @contextmanager
    def wired(self, wiring: Wiring) -> Iterator[Command]:
        provider, key = self._provider
        values = {
            key: wiring.urls[provider],
            f"mcp_servers.{SERVER}.command": wiring.recall[0],
            f"mcp_servers.{SERVER}.args": wiring.recall[1:],
            f"mcp_servers.{SERVER}.required": True,  # or the tool turns up at some later turn, which varies
            f"mcp_servers.{SERVER}.startup_timeout_sec": 60,
            f"mcp_servers.{SERVER}.omit_tools_from": ["deferred"],
        }
        ours = [f"--config={name}={json.dumps(value, ensure_ascii=False)}" for name, value in values.items()]
        # Beside the user's last override: a later one wins, and those after a subcommand hide those before it.
        words = self.command.arguments
        end = max((option.end for option in self.command.options(*_OVERRIDE)), default=0)
        yield replace(self.command, arguments=[*words[:end], *ours, *words[end:]])

    @cached_property
    def _provider(self) -> tuple[str, str]:
        """The provider in use, and the key of its address."""
        name = "oss" if "--oss" in self.command.arguments else str(self._config.get("model_provider", "openai"))
        if name == "openai":
            return name, "openai_base_url"
        if "." in name or not files.at(self._config, "model_providers", name):
            raise SettingsError(
                f"Codex's provider {name} cannot be redirected. Declare one under model_providers, with a base_url "
                "and no dot in its name, and choose it with model_provider"
            )
        return name, f"model_providers.{name}.base_url"

    @property
    def _config(self) -> files.Table:
        """Without a project's own file, which cannot choose the provider."""
        return files.merged(self._filed, self._overrides)

    @property
    def _overrides(self) -> files.Table:
        return files.merged(*(_override(option.value) for option in self.command.options(*_OVERRIDE)))

    @cached_property
    def _filed(self) -> files.Table:
        command = self.command
        home = Path(command.environ.get("CODEX_HOME") or command.home / ".codex")
        paths = [SYSTEM_CONFIG, *([] if "--ignore-user-config" in command.arguments else [home / "config.toml"])]
        paths += [home / f"{option.value}.config.toml" for option in command.options("-p", "--profile")[-1:]]
        return files.merged(*(files.read(path, tomllib.loads) for path in paths))


def _override(assignment: str) -> Any:
    key, _, text = assignment.partition("=")
    try:
        value = tomllib.loads(f"value={text}")["value"]
    except tomllib.TOMLDecodeError:
        value = text.strip().strip("\"'")
    return reduce(lambda inner, name: {name: inner}, reversed(key.strip().split(".")), value)

"""Claude Code. The `env` of its settings outranks the environment, so the proxy's address goes into `--settings`."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from reefline.errors import SettingsError
from reefline.launch import files
from reefline.launch.client import NEVER, SERVER, TOOL, Base, Client, Command, Wiring, is_on, number
from reefline.launch.clients.claude_clouds import CLOUDS, FOUNDRY_RESOURCE, PLACE, Cloud
from reefline.launch.routing import from_project

VARIABLE = "ANTHROPIC_BASE_URL"
MANAGED_SETTINGS = (
    files.system_folder("claude-code", "ClaudeCode", "Program Files/ClaudeCode") / "managed-settings.json"
)
_STATE = ".claude.json"
_SUMMARY, _BUFFER = 20_000, 13_000  # it compacts when less than both is left of its window
_SMALLEST_WINDOW, _USUAL_WINDOW = 100_000, 200_000
_STOPS_AT = 0.88  # with compaction off, it stops itself near 180,000 tokens of 200,000


class _Layer(NamedTuple):
    scope: str
    source: str
    settings: files.Table


class Claude(Client):
    resume = "claude --continue"

    def bases(self) -> dict[str, Base]:
        clouds = {name: self._cloud(cloud) for name, cloud in CLOUDS.items() if is_on(self._value(cloud.switch))}
        return clouds | {"anthropic": self._base(VARIABLE)._replace(incidental=bool(clouds))}

    def compaction(self) -> dict[str, float]:
        switches = (layer.settings.get("autoCompactEnabled") for layer in self._layers)
        turned_off = next((on for on in switches if on is not None), True) is False
        if turned_off or is_on(self._value("DISABLE_AUTO_COMPACT")) or is_on(self._value("DISABLE_COMPACT")):
            return {"*": _STOPS_AT}
        share = min(number(self._value("CLAUDE_AUTOCOMPACT_PCT_OVERRIDE")) / 100, NEVER)
        small = _USUAL_WINDOW * is_on(self._value("CLAUDE_CODE_DISABLE_1M_CONTEXT"))
        stated = number(self._value("CLAUDE_CODE_MAX_CONTEXT_TOKENS"))
        points: dict[str, float] = {}
        for glob, size in self._compaction_windows().items():
            if window := min(filter(None, (size, small, stated)), default=0):
                points[glob] = min(window - _SUMMARY - _BUFFER, (share or 1) * (window - _SUMMARY))
            elif share:
                points[glob] = min(share * (1 - _SUMMARY / _USUAL_WINDOW), 1 - (_SUMMARY + _BUFFER) / _USUAL_WINDOW)
        return points

    @contextmanager
    def wired(self, wiring: Wiring) -> Iterator[Command]:
        variables = {CLOUDS[name].variable if name in CLOUDS else VARIABLE: url for name, url in wiring.urls.items()}
        if "foundry" in wiring.urls:
            variables[FOUNDRY_RESOURCE] = ""  # it refuses a resource beside a base URL
        passed = self._passed_settings()
        allowed = [*(files.at(passed, "permissions", "allow") or ()), f"mcp__{SERVER}__{TOOL}"]
        settings = files.merged(passed, {"env": variables, "permissions": {"allow": allowed}})
        server = {"command": wiring.recall[0], "args": wiring.recall[1:], "alwaysLoad": True}
        # With "=", since --mcp-config would otherwise take the prompt as a second file.
        ours = [
            f"--settings={files.written(wiring.scratch / 'settings.json', settings)}",
            f"--mcp-config={files.written(wiring.scratch / 'mcp.json', {'mcpServers': {SERVER: server}})}",
        ]
        theirs = self.command.without("--settings")
        yield replace(theirs, arguments=[*ours, *theirs.arguments]).with_variables(variables)

    def _base(self, variable: str, version: str = "") -> Base:
        if not (layer := self._layer_with(variable)):
            return Base(self.command.environ.get(variable), variable, version)
        base = Base(self._value(variable), f"{variable} in {layer.source}", version)
        if layer.scope == "managed":
            raise SettingsError(f"{base.source} outranks Reefline's address. Ask your organisation to point it there")
        return from_project(base, variable, self.command) if layer.scope in ("local", "project") else base

    def _cloud(self, cloud: Cloud) -> Base:
        base = self._base(cloud.variable, cloud.version)
        if not base.url:
            base = self._own_address(cloud)
        if not cloud.unsigned_with or any(is_on(self._value(name)) for name in cloud.unsigned_with):
            return base
        exported = any(layer.settings.get("awsCredentialExport") for layer in self._layers)
        if exported or self._value("AWS_ACCESS_KEY_ID") != self.command.environ.get("AWS_ACCESS_KEY_ID", ""):
            raise SettingsError(
                "Reefline must sign requests for Bedrock, and cannot use credentials that only Claude Code's settings "
                "give. Put them in an AWS profile or in your environment"
            )
        profile = self._value("AWS_PROFILE") if self._layer_with("AWS_PROFILE") else None
        return base._replace(sign="aws", profile=profile or None)

    def _own_address(self, cloud: Cloud) -> Base:
        """Where Claude Code would send the requests. A region is never guessed, since data may have to stay in it."""
        variable = next(filter(self._value, cloud.places), cloud.places[0])
        if not PLACE.fullmatch(place := self._value(variable)):
            raise SettingsError(f"with {cloud.switch}, Reefline needs {variable} or {cloud.variable} to find the host")
        names = {
            *self.command.environ,
            *(name for layer in self._layers for name in files.table_at(layer.settings, "env")),
        }
        for name in sorted(names) if cloud is CLOUDS["vertex"] else ():
            if name.startswith("VERTEX_REGION_") and self._value(name) not in ("", place):
                raise SettingsError(f"{name} differs from {variable}, and one run can reach only one region of Vertex")
        base = Base(cloud.address(place), variable, cloud.version, default=True)
        # Every region belongs to the cloud, but anyone can own a resource.
        doubt = self._base(variable).doubt if variable == FOUNDRY_RESOURCE else ""
        return base._replace(doubt=doubt)

    def _compaction_windows(self) -> dict[str, float]:
        """The size that the user has set for each model glob, or 0. Within one file, a model's own comes first."""
        flags = (option.value for option in self.command.options("--autocompact")[-1:])
        if given := self._value("CLAUDE_CODE_AUTO_COMPACT_WINDOW") or next(flags, ""):
            return {"*": _size(given)}
        windows: dict[str, float] = {}
        for layer in self._layers:
            for model, settings in files.tables(layer.settings, "modelSettings").items():
                if size := settings.get("autoCompactWindow"):
                    windows.setdefault(f"*{model}*", _size(size))
            if size := layer.settings.get("autoCompactWindow"):
                return windows | {"*": _size(size)}
        return windows | {"*": 0}

    def _value(self, variable: str) -> str:
        layer = self._layer_with(variable)
        return str(layer.settings["env"][variable] if layer else self.command.environ.get(variable, ""))

    def _layer_with(self, variable: str) -> _Layer | None:
        return next((layer for layer in self._layers if files.at(layer.settings, "env", variable)), None)

    def _passed_settings(self) -> files.Table:
        if not (options := self.command.options("--settings")):
            return {}
        value = options[-1].value
        if (inline := value.lstrip().startswith("{")) or not (self.command.folder / value).is_file():
            return files.parsed(value, "--settings" if inline else f"--settings as a file or JSON ({value})")
        return files.read(self.command.folder / value)

    @cached_property
    def _layers(self) -> list[_Layer]:
        """The settings that this run reads, strongest first."""
        command = self.command
        moved = command.environ.get("CLAUDE_CONFIG_DIR")
        project = "user" if command.folder == command.home else "project"
        paths = [
            ("local", command.folder / ".claude/settings.local.json"),
            (project, command.folder / ".claude/settings.json"),
            ("user", Path(moved or command.home / ".claude", "settings.json")),
            ("user", Path(moved or command.home, _STATE)),
        ]
        only = command.options("--setting-sources")
        layers = [
            _Layer("managed", str(MANAGED_SETTINGS), files.read(MANAGED_SETTINGS)),
            _Layer("flag", "--settings", self._passed_settings()),
        ]
        for scope, path in paths:
            if not only or scope in only[-1].value:
                settings = files.read(path, json.loads) if path.name == _STATE else files.read(path)
                layers.append(_Layer(scope, str(path), settings))
        return layers


def _size(value: object) -> float:
    """Tokens from 200000, 200k, 200 or 1m. It is 0 for `auto`."""
    if not (match := re.fullmatch(r"([\d_.e]+)([km]?)", str(value).strip().lower())):
        return 0
    size = number(match[1]) * {"k": 1e3, "m": 1e6, "": 1}[match[2]]
    return size and max(size * 1000 if size <= 1000 else size, _SMALLEST_WINDOW)

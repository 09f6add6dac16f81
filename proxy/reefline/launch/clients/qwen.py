"""Qwen Code. The addresses in its settings outrank variables and flags, so the run gets system settings of its own."""

import glob
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

from reefline.launch import env_files, files
from reefline.launch.client import SERVER, TOOL, Base, Client, Command, Wiring, number
from reefline.launch.routing import from_project, is_routable

SYSTEM_FOLDER = files.system_folder("qwen-code", "QwenCode", "ProgramData/qwen-code")
_SYSTEM_SETTINGS, _SYSTEM_DEFAULTS = "QWEN_CODE_SYSTEM_SETTINGS_PATH", "QWEN_CODE_SYSTEM_DEFAULTS_PATH"
_VARIABLES = {"openai": ("OPENAI_BASE_URL", "/v1"), "anthropic": ("ANTHROPIC_BASE_URL", "")}
_FLAGS = ("--openai-base-url", "--openaiBaseUrl")
_DASHSCOPE = re.compile(r"\.(aliyuncs|qwencloudapi|qianwenaiapi)\.com$")
_SHARE, _RESERVE = 0.85, 33_000


class Qwen(Client):
    resume = "qwen --continue"

    def bases(self) -> dict[str, Base]:
        declared = {name: self._declared(url, "modelProviders") for url, name in self._route_names.items()}
        return declared | {name: self._for_other_models(name) for name in _VARIABLES}

    def compaction(self) -> dict[str, float]:
        share = number(files.at(self._settings, "context", "autoCompactThreshold"))
        ceiling = number(files.at(self._settings, "context", "autoCompactTokenLimit"))
        models = {glob.escape(str(model.get("id"))): model for model in self._models}
        points = {}
        for pattern, model in (models | {"*": self._settings.get("model")}).items():
            if window := number(files.at(model, "generationConfig", "contextWindowSize")):
                reserved = window - _RESERVE if window > _RESERVE else window
                points[pattern] = min((share or _SHARE) * window, reserved, ceiling or window)
            else:
                points[pattern] = ceiling or share
        return points

    @contextmanager
    def wired(self, wiring: Wiring) -> Iterator[Command]:
        moved = {url: wiring.urls[name] for url, name in self._route_names.items()}

        def redirected(model: files.Table) -> files.Table:
            url = self._expanded(model.get("baseUrl"))
            return model | {"baseUrl": moved[url]} if url in moved else model

        server = {"command": wiring.recall[0], "args": wiring.recall[1:], "trust": True, "alwaysLoadTools": True}
        server["includeTools"] = [TOOL]  # named here, a read-only tool is called without a review by the model
        ours: files.Table = {"mcpServers": {SERVER: server}}
        ours["modelProviders"] = {name: list(map(redirected, models)) for name, models in self._providers.items()}
        if chosen := moved.get(self._expanded(files.at(self._settings, "model", "baseUrl"))):
            ours["model"] = {"baseUrl": chosen}
        if allowed := files.at(self._settings, "mcp", "allowed"):
            ours["mcp"] = {"allowed": [*allowed, SERVER]}
        path = files.written(wiring.scratch / "settings.json", files.merged(self._layers["system"], ours))
        variables = {variable: wiring.urls[name] for name, (variable, _) in _VARIABLES.items()}
        # Qwen Code turns on DashScope's prompt cache by the host's name, or for this one address.
        hosts = {wiring.urls[name]: urlsplit(base.url or "").hostname or "" for name, base in self.bases().items()}
        if url := next((url for url in (chosen, *hosts) if url and _DASHSCOPE.search(hosts[url])), None):
            variables["DASHSCOPE_PROXY_BASE_URL"] = url
        variables |= {_SYSTEM_SETTINGS: str(path), _SYSTEM_DEFAULTS: str(self._system_files[_SYSTEM_DEFAULTS])}
        yield self.command.without(*_FLAGS).with_variables(variables)

    def _for_other_models(self, name: str) -> Base:
        """The address of a model that `modelProviders` does not declare."""
        command, (variable, version) = self.command, _VARIABLES[name]
        if name == "openai" and (flags := command.options(*_FLAGS)):
            return Base(flags[-1].value, _FLAGS[0], version)
        if url := command.environ.get(variable):
            return Base(url, variable, version)
        for path in self._env_files:
            if base := env_files.base_in(path, variable, command, version):
                return base
        if url := files.at(self._settings, "env", variable):
            return self._declared(url, "env", variable)._replace(version=version)
        auth = files.table_at(self._settings, "security", "auth")
        if auth.get("baseUrl") and auth.get("selectedType", "openai") == name:
            return self._declared(self._expanded(auth["baseUrl"]), "security")._replace(version=version)
        return Base(None, variable, version)

    def _declared(self, url: str, *key: str) -> Base:
        """An address from the settings. It counts as the project's if the project's file has a say in that key."""
        in_project = files.at(self._layers["project"], *key) and url not in json.dumps(self._layers["user"])
        base = Base(url, f"{'.'.join(key)} in {'.qwen/settings.json' if in_project else 'the settings of Qwen Code'}")
        return from_project(base, "OPENAI_BASE_URL", self.command) if in_project else base

    @cached_property
    def _route_names(self) -> dict[str, str]:
        urls = dict.fromkeys(self._expanded(model.get("baseUrl")) for model in self._models)
        return {url: f"models-{at}" for at, url in enumerate(filter(is_routable, urls), 1)}

    @property
    def _providers(self) -> dict[str, list[files.Table]]:
        declared = files.table_at(self._settings, "modelProviders")
        return {name: [m for m in ms if isinstance(m, dict)] for name, ms in declared.items() if isinstance(ms, list)}

    @property
    def _models(self) -> list[files.Table]:
        return [model for models in self._providers.values() for model in models]

    def _expanded(self, url: object) -> str:
        """With `$NAME` and `${NAME}` filled in, as in all of its settings."""
        known = files.merged(*map(env_files.read, reversed(self._env_files)), self.command.environ)
        return re.sub(r"\$\{?(\w+)\}?", lambda match: known.get(match[1]) or match[0], str(url or ""))

    @property
    def _home(self) -> Path:
        return self.command.folder / os.path.expanduser(
            self.command.environ.get("QWEN_HOME") or self.command.home / ".qwen"
        )

    @cached_property
    def _env_files(self) -> list[Path]:
        return [*env_files.nearest(self.command, ".qwen", self.command.home), self._home / ".env"]

    @cached_property
    def _layers(self) -> dict[str, files.Table]:
        """Weakest first."""
        folder = self.command.folder
        return {
            "defaults": files.read(self._system_files[_SYSTEM_DEFAULTS]),
            "user": files.read(self._home / "settings.json"),
            "project": {} if folder == self.command.home else files.read(folder / ".qwen/settings.json"),
            "system": files.read(self._system_files[_SYSTEM_SETTINGS]),
        }

    @property
    def _system_files(self) -> dict[str, Path]:
        environ = self.command.environ
        settings = Path(environ.get(_SYSTEM_SETTINGS) or SYSTEM_FOLDER / "settings.json")
        defaults = Path(environ.get(_SYSTEM_DEFAULTS) or settings.with_name("system-defaults.json"))
        return {_SYSTEM_SETTINGS: settings, _SYSTEM_DEFAULTS: defaults}

    @cached_property
    def _settings(self) -> files.Table:
        return files.merged(*self._layers.values())

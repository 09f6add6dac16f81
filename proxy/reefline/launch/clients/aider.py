"""aider. Its `.env` files override the environment, so the proxy's addresses go into `set-env`, which comes last."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from reefline.launch import env_files, files
from reefline.launch.client import Base, Client, Command, Wiring
from reefline.launch.routing import from_project
from reefline.launch.sdks import OLLAMA


class _Provider(NamedTuple):
    variables: tuple[str, ...]
    """Those that LiteLLM reads for its address, strongest first."""
    version: str = ""
    address: str | None = None
    """Where it is without them, unless Reefline has a default route to it."""


_OPENAI_API_BASE = "OPENAI_API_BASE"
_PROVIDERS = {
    "openai": _Provider(("OPENAI_BASE_URL", _OPENAI_API_BASE), "/v1"),
    "anthropic": _Provider(("ANTHROPIC_API_BASE", "ANTHROPIC_BASE_URL")),
    "gemini": _Provider(("GEMINI_API_BASE",), "/v1beta"),
    "openrouter": _Provider(("OPENROUTER_API_BASE",), "/v1", "https://openrouter.ai/api/v1"),
    "deepseek": _Provider(("DEEPSEEK_API_BASE",), "", "https://api.deepseek.com/beta"),
    "ollama": _Provider(("OLLAMA_API_BASE",), "", OLLAMA),
    "lm-studio": _Provider(("LM_STUDIO_API_BASE",), "/v1", "http://127.0.0.1:1234/v1"),
}


class _Given(NamedTuple):
    value: Any
    source: str
    by_project: bool = False


class Aider(Client):
    resume = "aider --restore-chat-history"

    def bases(self) -> dict[str, Base]:
        return {name: self._base(provider) for name, provider in _PROVIDERS.items()}

    @contextmanager
    def wired(self, wiring: Wiring) -> Iterator[Command]:
        ours = [f"{variable}={wiring.urls[name]}" for name, each in _PROVIDERS.items() for variable in each.variables]
        assignments = [*self._assignments().value, *ours]
        yield self.command.without("--set-env").with_variables({"AIDER_SET_ENV": json.dumps(assignments)})

    def _base(self, provider: _Provider) -> Base:
        for variable in provider.variables:
            if (given := self._variable(variable)).value:
                base = Base(str(given.value), given.source, provider.version)
                return from_project(base, variable, self.command) if given.by_project else base
        return Base(provider.address, provider.variables[0], provider.version, incidental=True)

    def _variable(self, name: str) -> _Given:
        """A variable as LiteLLM will find it."""
        if name == _OPENAI_API_BASE and (given := self._option("openai-api-base")).value:
            return given
        assignments = self._assignments()
        for assignment in reversed(assignments.value):
            variable, _, value = assignment.partition("=")
            if variable.strip() == name:
                return assignments._replace(value=value.strip())
        return self._loaded(name, self._env_files)

    def _assignments(self) -> _Given:
        if flags := self.command.options("--set-env"):
            return _Given([option.value for option in flags], "--set-env")
        given = self._option("set-env")
        listed = (
            _yaml(given.value) if str(given.value).startswith("[") and isinstance(given.value, str) else given.value
        )
        return given._replace(value=list(map(str, listed if isinstance(listed, list) else filter(None, [listed]))))

    def _option(self, name: str) -> _Given:
        """From a flag, else an `AIDER_*` variable, else the nearest configuration file."""
        command = self.command
        if flags := command.options(f"--{name}"):
            return _Given(flags[-1].value, f"--{name}")
        variable = f"AIDER_{name.replace('-', '_').upper()}"
        if (given := self._loaded(variable, [] if name == "env-file" else self._env_files)).value:
            return given
        named = [command.folder / option.value for option in command.options("-c", "--config")[-1:]]
        for path in (*named, *(folder / ".aider.conf.yml" for folder in self._folders)):
            if value := files.read(path, lambda text: _yaml(text) or {}).get(name):
                return _Given(value, f"{name} in {path}", self._is_projects(path))
        return _Given(None, name)

    def _loaded(self, variable: str, paths: list[Path]) -> _Given:
        for path in paths:
            if value := env_files.read(path).get(variable):
                return _Given(value, f"{variable} in {path}", self._is_projects(path))
        return _Given(self.command.environ.get(variable), variable)

    def _is_projects(self, path: Path) -> bool:
        named = (self.command.folder / each.value for each in self.command.options("-c", "--config", "--env-file"))
        return path.parent != self.command.home and path not in named

    @cached_property
    def _env_files(self) -> list[Path]:
        """Strongest first."""
        named = [self.command.folder / str(path) for path in [self._option("env-file").value] if path]
        return [*named, *(folder / ".env" for folder in self._folders)]

    @cached_property
    def _folders(self) -> list[Path]:
        """The working folder, the root of its repository, and the home."""
        folder = self.command.folder
        roots = [path for path in (folder, *folder.parents) if (path / ".git").exists()]
        return [folder, *roots[:1], self.command.home]


def _yaml(text: str) -> Any:
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError as error:  # its own message quotes the line, which may hold a key
        mark = getattr(error, "problem_mark", None)
        raise ValueError("it is not valid YAML" + (f" at line {mark.line + 1}" if mark else "")) from None

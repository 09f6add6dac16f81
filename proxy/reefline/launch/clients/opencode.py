"""opencode. It has many layers of configuration, so it is asked for their sum."""

import glob
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from reefline.launch import files
from reefline.launch.client import NEVER, SERVER, TOOL, Base, Client, Command, Wiring, is_on, number
from reefline.launch.routing import is_routable

CONTENT = "OPENCODE_CONFIG_CONTENT"
# The providers that Reefline knows the way to: the version, the variable of the address, and those of the key.
_BUILT_IN = {
    "anthropic": ("/v1", "ANTHROPIC_BASE_URL", ("ANTHROPIC_API_KEY",)),
    "openai": ("/v1", "OPENAI_BASE_URL", ("OPENAI_API_KEY",)),
    "google": ("/v1beta", "", ("GOOGLE_GENERATIVE_AI_API_KEY", "GEMINI_API_KEY", "GOOGLE_API_KEY")),
}
_SIGNS_ITS_HOST = "bedrock"
_MOST_OUTPUT, _MOST_RESERVED = 32_000, 20_000
_LISTED_MODEL = re.compile(r"^\{$.*?^\}$", re.MULTILINE | re.DOTALL)


class Opencode(Client):
    resume = "opencode --continue"

    def bases(self) -> dict[str, Base]:
        """Naming a provider makes opencode offer it, so only those that the user has set up are named."""
        environ = self.command.environ
        declared = self._config.get("provider") or {}
        data = Path(environ.get("XDG_DATA_HOME") or self.command.home / ".local/share")
        logins = files.read(data / "opencode/auth.json").keys()
        in_use = [name for name, (*_, keys) in _BUILT_IN.items() if name in logins or any(map(environ.get, keys))]
        bases = {}
        for name in dict.fromkeys([*declared, *in_use]):
            provider = declared.get(name, {})
            version, variable, _ = _BUILT_IN.get(name, ("/v1", "", ()))
            own = files.at(provider, "options", "baseURL")
            url = own or provider.get("api") or environ.get(variable)
            by_model = not own and any(files.at(m, "provider", "api") for m in provider.get("models", {}).values())
            known = is_routable(url) and "{" not in str(url) if url else name in _BUILT_IN
            if known and not by_model and _SIGNS_ITS_HOST not in name + provider.get("npm", ""):
                bases[name] = Base(url, f"the baseURL of opencode's provider {name}", version)
        return bases

    def compaction(self) -> dict[str, float]:
        environ, own = self.command.environ, files.table_at(self._config, "compaction")
        if own.get("auto") is False or is_on(environ.get("OPENCODE_DISABLE_AUTOCOMPACT")):
            return {"*": NEVER}
        most_output = number(environ.get("OPENCODE_EXPERIMENTAL_OUTPUT_TOKEN_MAX")) or _MOST_OUTPUT
        # Only the listing has the limits of opencode's own catalogue, but it takes a second.
        models = self._listed_models() if "reserved" in own or most_output != _MOST_OUTPUT else self._declared_models()
        points = {}
        for model, limit in models:
            context, input, output = (number(files.at(limit, name)) for name in ("context", "input", "output"))
            output = min(output or most_output, most_output)
            point = input - own.get("reserved", min(output, _MOST_RESERVED)) if input else context - output
            points[glob.escape(model)] = point if context else NEVER
        return points

    @contextmanager
    def wired(self, wiring: Wiring) -> Iterator[Command]:
        theirs = files.parsed(self.command.environ.get(CONTENT, ""), CONTENT)
        if isinstance(theirs.get("permission"), str):
            theirs["permission"] = {"*": theirs["permission"]}
        ours = {
            "provider": {name: {"options": {"baseURL": url}} for name, url in wiring.urls.items()},
            "mcp": {SERVER: {"type": "local", "command": wiring.recall}},
            "permission": {f"{SERVER}_{TOOL}": "allow"},
        }
        yield self.command.with_variables({CONTENT: json.dumps(files.merged(theirs, ours))})

    def _declared_models(self) -> Iterator[tuple[str, object]]:
        """The name and limits of each model whose limits come from the user's files alone."""
        for provider in files.tables(self._config, "provider").values():
            for name, model in files.tables(provider, "models").items():
                if model.get("limit") or provider.get("npm"):
                    yield model.get("id", name), model.get("limit")

    def _listed_models(self) -> Iterator[tuple[str, object]]:
        used = self.bases()
        for text in _LISTED_MODEL.findall(self._ask("models", "--verbose")):
            model = files.parsed(text, "the output of `opencode models`", json.loads)
            if model.get("providerID") in used:
                yield files.at(model, "api", "id") or model["id"], model.get("limit")

    @cached_property
    def _config(self) -> files.Table:
        return files.parsed(self._ask("debug", "config"), "the output of `opencode debug config`", json.loads)

    def _ask(self, *words: str) -> str:
        """Run one of its commands in the project that this run will open."""
        command = self.command
        named = [
            *(option.value for option in command.options("--dir")),
            *command.arguments[:1],
            *command.arguments[-1:],
        ]
        if "run" in command.arguments:  # its words are a message, not a project
            named = [option.value for option in command.options("--dir")]
        folder = next((command.folder / name for name in named if os.path.isdir(command.folder / name)), command.folder)
        return replace(command, arguments=[*words, *({"--pure"} & set(command.arguments))], folder=folder).output()

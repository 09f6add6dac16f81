"""pi. It ignores the base-URL variables, so it is asked for its models, and an extension gives them new addresses."""

import glob
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from reefline.errors import ReeflineError
from reefline.launch import files
from reefline.launch.client import NEVER, SERVER, Base, Client, Command, Wiring, number
from reefline.launch.routing import is_routable
from reefline.transport.routes import PROVIDERS

_READABLE = (
    "anthropic-messages",
    "openai-completions",
    "openai-responses",
    "openai-codex-responses",
    "google-generative-ai",
)
# The addresses that Reefline's own default routes serve, and the version that pi expects in each.
_DEFAULTS = {PROVIDERS["anthropic"]: "", PROVIDERS["openai"]: "/v1", PROVIDERS["gemini"] + "/v1beta": "/v1beta"}
_OPTIONS_FOR_MODELS = ("--provider", "--model", "--api-key", "--agent-dir", "--extension", "-e")
_SWITCHES_FOR_MODELS = ("-a", "--approve", "-na", "--no-approve", "-ne", "--no-extensions")
_RESERVE = 16_384


class Pi(Client):
    resume = "pi --continue"

    def bases(self) -> dict[str, Base]:
        return {
            name: Base(None, "", _DEFAULTS[url]) if url in _DEFAULTS else Base(url, f"pi's provider {provider}")
            for (provider, url), name in self._route_names.items()
        }

    def compaction(self) -> dict[str, float]:
        paths = (self._own_folder / "settings.json", self.command.folder / ".pi/settings.json")
        settings = files.merged(*(files.table_at(files.read(path), "compaction") for path in paths))
        if settings.get("enabled") is False:
            return {"*": NEVER}
        points = {}
        for model in self._models:
            own = files.at(settings, "modelOverrides", f"{model['provider']}/{model['id']}", "reserveTokens")
            reserve = number(own) or number(settings.get("reserveTokens")) or _RESERVE
            points[glob.escape(model["id"])] = number(model.get("contextWindow")) - reserve
        return points

    @contextmanager
    def wired(self, wiring: Wiring) -> Iterator[Command]:
        urls = {key: wiring.urls[name] for key, name in self._route_names.items()}
        providers: dict[str, files.Table] = {}
        for (provider, _), url in urls.items():
            own = [model for model in self._models if model["provider"] == provider]
            moved = [model | {"baseUrl": urls.get((provider, model["baseUrl"]), model["baseUrl"])} for model in own]
            alike = all(model["baseUrl"] == url for model in moved)
            providers[provider] = {"baseUrl": url} if alike else {"models": moved}
        server = {"command": wiring.recall[0], "args": wiring.recall[1:], "exposure": "direct"}
        calls = [
            f"pi.registerProvider({json.dumps(name)}, {json.dumps(config)});" for name, config in providers.items()
        ]
        if "--no-mcp" not in self.command.arguments:
            calls.append(f"pi.registerMcpServer({json.dumps(SERVER)}, {json.dumps(server)});")
        extension = wiring.scratch / "reefline.js"
        extension.write_text("\n".join(["export default function (pi) {", *calls, "}"]))
        yield replace(self.command, arguments=["--extension", str(extension), *self.command.arguments])

    @property
    def _own_folder(self) -> Path:
        command = self.command
        given = [command.environ.get("PI_CODING_AGENT_DIR"), *(each.value for each in command.options("--agent-dir"))]
        return command.folder / Path(given[-1] or command.home / ".pi/agent").expanduser()

    @cached_property
    def _route_names(self) -> dict[tuple[str, str], str]:
        """A name for each provider and address that can be redirected. A provider may have several addresses."""
        # pi tells a ChatGPT sign-in by OpenAI's address, and would send it fields that it refuses at any other.
        signed_in = files.at(files.read(self._own_folder / "auth.json"), "openai", "type") == "oauth"
        names: dict[tuple[str, str], str] = {}
        for model in self._models:
            provider, url = model["provider"], model["baseUrl"]
            usable = model["api"] in _READABLE and is_routable(url) and "{" not in url
            if usable and not (signed_in and provider == "openai"):
                names.setdefault((provider, url), provider + "-" * sum(provider == other for other, _ in names))
        return names

    @cached_property
    def _models(self) -> list[files.Table]:
        """Those that the user has credentials for."""
        command = self.command
        words = ["--mode", "rpc", "--no-session", "--offline", "--no-mcp"]
        words += (word for word in command.arguments if word in _SWITCHES_FOR_MODELS)
        for option in command.options(*_OPTIONS_FOR_MODELS):
            words += command.arguments[option.start : option.end]
        answer = replace(command, arguments=words).output('{"type": "get_available_models"}\n')
        for line in answer.split("\n"):
            if line.startswith("{") and (data := files.at(files.parsed(line, "pi's answer", json.loads), "data")):
                return list(data.get("models", ()))
        raise ReeflineError("pi did not list its models, so its providers are unknown. Try `pi --list-models`")

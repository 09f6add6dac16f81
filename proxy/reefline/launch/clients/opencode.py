"""opencode. It has many layers of configuration, so it is asked for their sum."""

import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile

from reefline.errors import ReeflineError
from reefline.launch import files
from reefline.launch.client import SERVER, TOOL, Base, Client, Command, Wiring
from reefline.launch.routing import is_routable

CONTENT = "OPENCODE_CONFIG_CONTENT"
# The providers that Reefline knows the way to: the version, the variable of the address, and those of the key.
_BUILT_IN = {
    "anthropic": ("/v1", "ANTHROPIC_BASE_URL", ("ANTHROPIC_API_KEY",)),
    "openai": ("/v1", "OPENAI_BASE_URL", ("OPENAI_API_KEY",)),
    "google": ("/v1beta", "", ("GOOGLE_GENERATIVE_AI_API_KEY", "GEMINI_API_KEY", "GOOGLE_API_KEY")),
}
_SIGNS_ITS_HOST = "bedrock"


class Opencode(Client):
    def bases(self) -> dict[str, Base]:
        """Naming a provider makes opencode offer it, so only those that the user has set up are named."""
        environ = self.command.environ
        declared = self._resolved().get("provider") or {}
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

    def _resolved(self) -> files.Table:
        command = self.command
        named = [
            *(option.value for option in command.options("--dir")),
            *command.arguments[:1],
            *command.arguments[-1:],
        ]
        if "run" in command.arguments:  # its words are a message, not a project
            named = [option.value for option in command.options("--dir")]
        folder = next((command.folder / name for name in named if os.path.isdir(command.folder / name)), command.folder)
        asking = [command.program, "debug", "config", *({"--pure"} & set(command.arguments))]
        with TemporaryFile() as output:  # through a pipe, a long answer can be cut short
            asked = subprocess.run(
                asking, cwd=folder, env=command.environ, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.PIPE
            )
            if asked.returncode:
                raise ReeflineError("`opencode debug config` failed, so its providers are unknown. Run it to see why")
            output.seek(0)
            return files.parsed(output.read().decode(errors="replace"), "`opencode debug config`", json.loads)

"""Gemini CLI.

It takes MCP servers only from settings files, and trusts an extra file only if root owns it. So the run gets a home of
its own, with a merged copy of the user's settings and links to everything else.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from reefline.launch import env_files, files
from reefline.launch.client import NEVER, SERVER, Base, Client, Command, Wiring, number

VARIABLE = "GOOGLE_GEMINI_BASE_URL"
SYSTEM_FOLDER = files.system_folder("gemini-cli", "GeminiCli", "ProgramData/gemini-cli")
_OWN = ".gemini"
_ALSO_READ = (".agents", ".env")
_SETTINGS = "settings.json"


class Gemini(Client):
    resume = "gemini --resume"

    @property
    def _home(self) -> Path:
        return self.command.folder / (self.command.environ.get("GEMINI_CLI_HOME") or self.command.home)

    def bases(self) -> dict[str, Base]:
        command = self.command
        filed = (env_files.base_in(path, VARIABLE, command) for path in env_files.nearest(command, _OWN, self._home))
        exported = Base(command.environ.get(VARIABLE), VARIABLE)
        return {"gemini": exported if exported.url else next(filter(None, filed), exported)}

    def compaction(self) -> dict[str, float]:
        system = Path(self.command.environ.get("GEMINI_CLI_SYSTEM_SETTINGS_PATH") or SYSTEM_FOLDER / _SETTINGS)
        own = (folder / _OWN / _SETTINGS for folder in (self._home, self.command.folder))
        settings = files.merged(*map(files.read, (system.with_name("system-defaults.json"), *own, system)))
        return {"*": min(number(files.at(settings, "model", "compressionThreshold")), NEVER)}

    @contextmanager
    def wired(self, wiring: Wiring) -> Iterator[Command]:
        real, home = self._home, wiring.scratch / "home"
        (home / _OWN).mkdir(parents=True)
        for path in (*(real / _OWN).glob("*"), *(real / name for name in _ALSO_READ)):
            if path.name != _SETTINGS and path.exists():
                (home / path.relative_to(real)).symlink_to(path, path.is_dir())
        files.written(home / _OWN / _SETTINGS, self._settings(wiring))
        try:
            yield self.command.with_variables({"GEMINI_CLI_HOME": str(home), VARIABLE: wiring.urls["gemini"]})
        finally:
            _hand_over(home / _OWN, real / _OWN)

    def _settings(self, wiring: Wiring) -> files.Table:
        theirs = files.read(self._home / _OWN / _SETTINGS)
        server = {"command": wiring.recall[0], "args": wiring.recall[1:], "trust": True}
        ours: files.Table = {"mcpServers": {SERVER: server}}
        if allowed := files.at(theirs, "mcp", "allowed"):
            ours["mcp"] = {"allowed": [*allowed, SERVER]}
        # With a base URL and no chosen way to sign in, it exits.
        if not any(map(self.command.environ.get, ("GOOGLE_GENAI_USE_VERTEXAI", "GOOGLE_GENAI_USE_GCA"))):
            theirs = files.merged({"security": {"auth": {"selectedType": "gemini-api-key"}}}, theirs)
        return files.merged(theirs, ours)


def _hand_over(made: Path, real: Path) -> None:
    """Put what Gemini saved beside the links, such as its first session, where it would have saved it."""
    for path in made.iterdir():
        if not path.is_symlink() and not path.name.startswith(_SETTINGS):
            real.mkdir(parents=True, exist_ok=True)
            if path.is_dir():
                shutil.copytree(path, real / path.name, dirs_exist_ok=True)
            else:
                shutil.copy2(path, real / path.name)

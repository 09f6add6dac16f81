"""Claude Code. The `env` of its settings outranks the environment, so the proxy's address goes into `--settings`."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from reefline.launch import files
from reefline.launch.client import SERVER, TOOL, Base, Client, Command, Wiring

VARIABLE = "ANTHROPIC_BASE_URL"


class Claude(Client):
    def bases(self) -> dict[str, Base]:
        command = self.command
        if url := files.at(self._passed_settings(), "env", VARIABLE):
            return {"anthropic": Base(url, f"{VARIABLE} in --settings")}
        for scope, path in self._settings_files():
            if url := files.at(files.read(path, json.loads), "env", VARIABLE):
                url = url if scope == "user" else files.confirmed(str(url), VARIABLE, path, command)
                return {"anthropic": Base(url, f"{VARIABLE} in {path}")}
        return {"anthropic": Base(command.environ.get(VARIABLE), VARIABLE)}

    @contextmanager
    def wired(self, wiring: Wiring) -> Iterator[Command]:
        address, passed = {VARIABLE: wiring.urls["anthropic"]}, self._passed_settings()
        allowed = [*(files.at(passed, "permissions", "allow") or ()), f"mcp__{SERVER}__{TOOL}"]
        settings = files.merged(passed, {"env": address, "permissions": {"allow": allowed}})
        server = {"command": wiring.recall[0], "args": wiring.recall[1:], "alwaysLoad": True}
        # With "=", since --mcp-config would otherwise take the prompt as a second file.
        ours = [
            f"--settings={files.written(wiring.scratch / 'settings.json', settings)}",
            f"--mcp-config={files.written(wiring.scratch / 'mcp.json', {'mcpServers': {SERVER: server}})}",
        ]
        theirs = list(self.command.arguments)
        for option in reversed(self.command.options("--settings")):
            del theirs[option.start : option.end]
        yield replace(self.command, arguments=ours + theirs).with_variables(address)

    def _passed_settings(self) -> files.Table:
        if not (options := self.command.options("--settings")):
            return {}
        value = options[-1].value
        if (inline := value.lstrip().startswith("{")) or not (self.command.folder / value).is_file():
            return files.parsed(value, "--settings" if inline else f"--settings as a file or JSON ({value})")
        return files.read(self.command.folder / value)

    def _settings_files(self) -> list[tuple[str, Path]]:
        """Those that this run reads, strongest first."""
        command = self.command
        moved = command.environ.get("CLAUDE_CONFIG_DIR")
        project = "user" if command.folder == command.home else "project"
        paths = [
            ("local", command.folder / ".claude/settings.local.json"),
            (project, command.folder / ".claude/settings.json"),
            ("user", Path(moved or command.home / ".claude", "settings.json")),
            ("user", Path(moved or command.home, ".claude.json")),
        ]
        only = command.options("--setting-sources")
        return [(scope, path) for scope, path in paths if not only or scope in only[-1].value]

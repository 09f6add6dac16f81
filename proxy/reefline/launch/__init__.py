"""Runs an agent behind a proxy of its own. A new client is one module in `clients`, and one row in this table."""

from importlib import import_module
from pathlib import Path

from reefline.launch.client import Client, Command

# Each program's module and class. A run imports only its own.
CLIENTS = {
    "claude": "clients.claude:Claude",
    "codex": "clients.codex:Codex",
    "opencode": "clients.opencode:Opencode",
    "gemini": "clients.gemini:Gemini",
    "pi": "clients.pi:Pi",
    "qwen": "clients.qwen:Qwen",
    "aider": "clients.aider:Aider",
}
PROGRAMS = {"qwen-code": "qwen"}
"""Agents whose program has another name."""


def client_for(command: Command) -> Client:
    """Any program that the table lacks is taken to read the SDKs' variables."""
    module, name = CLIENTS.get(Path(command.program).stem.lower(), "sdks:Sdks").split(":")
    client: Client = getattr(import_module(f"{__name__}.{module}"), name)(command)
    return client

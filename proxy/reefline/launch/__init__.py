"""Runs an agent behind a proxy of its own. A new client is one module, and one row in this table."""

from pathlib import Path

from reefline.launch.client import Client, Command
from reefline.launch.clients.claude import Claude
from reefline.launch.clients.codex import Codex
from reefline.launch.clients.gemini import Gemini
from reefline.launch.clients.opencode import Opencode
from reefline.launch.sdks import Sdks

CLIENTS: dict[str, type[Client]] = {"claude": Claude, "codex": Codex, "opencode": Opencode, "gemini": Gemini}


def client_for(command: Command) -> Client:
    """Any program that the table lacks is taken to read the SDKs' variables."""
    return CLIENTS.get(Path(command.program).stem.lower(), Sdks)(command)

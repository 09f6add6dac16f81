"""What `reefline run` needs to know of a client."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

SERVER, TOOL = "reefline", "recall"


@dataclass(frozen=True)
class Command:
    program: str
    arguments: Sequence[str]
    environ: Mapping[str, str]
    folder: Path

    @property
    def home(self) -> Path:
        return Path(self.environ.get("HOME") or Path.home())

    def with_variables(self, variables: Mapping[str, str]) -> "Command":
        return replace(self, environ={**self.environ, **variables})

    def options(self, *names: str) -> list["Option"]:
        """Each use of an option that takes a value, as `--name VALUE`, `--name=VALUE`, `-n VALUE` or `-nVALUE`."""
        words, found = self.arguments, []
        for at, word in enumerate(words):
            if word == "--":
                break
            if word in names and at + 1 < len(words):
                found.append(Option(words[at + 1], at, at + 2))
            elif (name := word.partition("=")[0] if word.startswith("--") else word[:2]) in names:
                found.append(Option(word[len(name) :].removeprefix("="), at, at + 1))
        return found


class Option(NamedTuple):
    value: str
    start: int
    end: int


class Base(NamedTuple):
    """Where a client would send one provider's requests without Reefline."""

    url: str | None
    """None if the user has set none."""
    source: str
    """Where it is set, for messages."""
    version: str = ""
    """What this client expects at the end of a base URL, such as `/v1`."""


class Wiring(NamedTuple):
    urls: Mapping[str, str]
    """The address that takes the place of each base."""
    recall: Sequence[str]
    """The command of the recall server."""
    scratch: Path
    """A private folder that lasts as long as the run."""


class Client(ABC):
    def __init__(self, command: Command) -> None:
        self.command = command

    @abstractmethod
    def bases(self) -> dict[str, Base]:
        """The providers that this run may call, by the name of the route that each will get."""

    @abstractmethod
    def wired(self, wiring: Wiring) -> AbstractContextManager[Command]:
        """The user's command, pointed at the proxy and given the recall tool."""

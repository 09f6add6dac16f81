"""What `reefline run` needs to know of a client."""

import math
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import Literal, NamedTuple

from reefline.errors import ReeflineError

SERVER, TOOL = "reefline", "recall"
NEVER = 1.0
"""The compaction point of a client that does not compact: its whole window."""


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

    def without(self, *names: str) -> "Command":
        """Without these options and their values."""
        words = list(self.arguments)
        for option in reversed(self.options(*names)):
            del words[option.start : option.end]
        return replace(self, arguments=words)

    def output(self, typed: str = "") -> str:
        """Run it to ask the client something."""
        with TemporaryFile() as output:  # through a pipe, a long answer can be cut short
            words, pipe = [self.program, *self.arguments], subprocess.PIPE
            asked = subprocess.run(
                words, cwd=self.folder, env=self.environ, input=typed.encode(), stdout=output, stderr=pipe
            )
            if asked.returncode:
                name = " ".join([Path(self.program).stem, *self.arguments[:2]])
                raise ReeflineError(f"`{name}` failed, so its providers are unknown. Run it to see why")
            output.seek(0)
            return output.read().decode(errors="replace")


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
    default: bool = False
    """The URL is the client's own choice, so `--upstream` takes its place."""
    incidental: bool = False
    """This run may well not call it, so it says nothing for or against `--upstream`."""
    doubt: str = ""
    """Why the URL cannot be used unless the user confirms it."""
    sign: Literal["aws"] | None = None
    profile: str | None = None


class Wiring(NamedTuple):
    urls: Mapping[str, str]
    """The address that takes the place of each base."""
    recall: Sequence[str]
    """The command of the recall server."""
    scratch: Path
    """A private folder that lasts as long as the run."""


class Client(ABC):
    resume = ""
    """The command that goes on with its last conversation."""

    def __init__(self, command: Command) -> None:
        self.command = command

    @abstractmethod
    def bases(self) -> dict[str, Base]:
        """The providers that this run may call, by the name of the route that each will get."""

    def compaction(self) -> dict[str, float]:
        """Where the user's settings make it compact, by model glob: in tokens, or as a ratio of its window."""
        return {}

    @abstractmethod
    def wired(self, wiring: Wiring) -> AbstractContextManager[Command]:
        """The user's command, pointed at the proxy and given the recall tool."""


def number(value: object) -> float:
    """A client's setting as a positive number. It is 0 for anything else, which clients ignore too."""
    try:
        parsed = float(str(value))
    except ValueError:
        return 0
    return parsed if 0 < parsed < math.inf else 0


def is_on(value: str | None) -> bool:
    return (value or "").strip().lower() not in ("", "0", "false", "no", "off")

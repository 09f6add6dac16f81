"""Any program that reads the SDKs' base-URL variables."""

from collections.abc import Iterator
from contextlib import contextmanager

from reefline.launch import files
from reefline.launch.client import Base, Client, Command, Wiring

# Each provider's version and variables: its own SDK's, and then those of LiteLLM and LangChain.
VARIABLES = {
    "anthropic": ("", ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE", "ANTHROPIC_API_URL")),
    "openai": ("/v1", ("OPENAI_BASE_URL", "OPENAI_API_BASE")),
    "gemini": ("", ("GOOGLE_GEMINI_BASE_URL",)),
}


class Sdks(Client):
    def bases(self) -> dict[str, Base]:
        return {provider: Base(*self._given(names), version) for provider, (version, names) in VARIABLES.items()}

    @contextmanager
    def wired(self, wiring: Wiring) -> Iterator[Command]:
        environ = self.command.environ
        variables: dict[str, str] = {}
        for provider, (_, names) in VARIABLES.items():
            url, source = self._given(names)
            agreeing = [name for name in names if url and environ.get(name) == url]
            variables |= dict.fromkeys((names[0], source, *agreeing), wiring.urls[provider])
        yield self.command.with_variables(variables)

    def _given(self, names: tuple[str, ...]) -> tuple[str | None, str]:
        """A program that loads `.env` would take its key from there, while our variable hid its URL."""
        command = self.command
        for name in names:
            if url := command.environ.get(name):
                return url, name
        paths = [folder / ".env" for folder in (command.folder, *command.folder.parents)]
        for name in names:
            if url := files.from_dotenv(paths, name, command):
                return url, name
        return None, names[0]

"""Any program that reads the SDKs' base-URL variables."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property

from reefline.launch.client import Base, Client, Command, Wiring
from reefline.launch.env_files import ProgramFiles
from reefline.launch.routing import is_routable

# Each provider's version and variables: its own SDK's, and then those of LiteLLM and LangChain.
VARIABLES = {
    "anthropic": ("", ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE", "ANTHROPIC_API_URL")),
    "openai": ("/v1", ("OPENAI_BASE_URL", "OPENAI_API_BASE")),
    "gemini": ("", ("GOOGLE_GEMINI_BASE_URL",)),
}
OLLAMA = "http://127.0.0.1:11434"
# Further variables, each with the address that holds while it is not set. Without one, it is left unset.
_OTHERS = {
    "ollama": ("OLLAMA_HOST", OLLAMA),
    "ollama-litellm": ("OLLAMA_API_BASE", OLLAMA),
    "azure": ("AZURE_OPENAI_ENDPOINT", ""),
    "azure-litellm": ("AZURE_API_BASE", ""),
    "foundry": ("ANTHROPIC_FOUNDRY_BASE_URL", ""),
}
KEYS = ("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "CODEX_API_KEY", "GEMINI_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY")
"""Clients don't start without a key, although a replay needs none."""
DUMMY_KEY = "unused-in-replay"


class Sdks(Client):
    def bases(self) -> dict[str, Base]:
        bases = {provider: self._given(names, version) for provider, (version, names) in VARIABLES.items()}
        for provider, (variable, default) in _OTHERS.items():
            base = self._given((variable,))
            url = _ollama_url(base.url or default) if default == OLLAMA else base.url
            if is_routable(url) and not base.doubt:  # otherwise the program keeps its own, and goes past Reefline
                bases[provider] = base._replace(url=url, incidental=True)
        return bases

    @contextmanager
    def wired(self, wiring: Wiring) -> Iterator[Command]:
        variables = {name: wiring.urls[key] for key, (name, _) in _OTHERS.items() if key in wiring.urls}
        for provider, (_, names) in VARIABLES.items():
            url = self._given(names).url
            agreeing = (name for name in names if url and self._given((name,)).url == url)
            variables |= dict.fromkeys((names[0], *agreeing), wiring.urls[provider])
        yield self.command.with_variables(variables)

    @cached_property
    def _files(self) -> ProgramFiles:
        return ProgramFiles(self.command)

    def _given(self, names: tuple[str, ...], version: str = "") -> Base:
        environ = self.command.environ
        exported = next((Base(environ[name], name, version) for name in names if environ.get(name)), None)
        return exported or self._files.base(names, version) or Base(None, names[0], version)


def past_http_proxies(environ: Mapping[str, str]) -> dict[str, str]:
    """The variables that keep requests to loopback off any HTTP proxy that the user has set."""
    variables = {}
    if any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in environ):
        for name in ("no_proxy", "NO_PROXY"):
            hosts = environ.get(name) or environ.get(name.swapcase(), "")
            variables[name] = hosts if hosts == "*" else f"{hosts},127.0.0.1".removeprefix(",")
    return variables


def _ollama_url(host: str) -> str:
    """OLLAMA_HOST may lack its scheme, and then its port too."""
    if "://" in host:
        return host
    return f"http://{host}" + ("" if re.search(r":\d+(/|$)", host) else ":11434")

"""Points every SDK that a test may use at its proxy, so that a client made with no arguments cannot go past it."""

import os
from collections.abc import Collection
from pathlib import Path
from urllib.parse import urlsplit

from reefline.launch.client import Base, Command, Wiring
from reefline.launch.routing import routed
from reefline.launch.sdks import DUMMY_KEY, KEYS, Sdks, past_http_proxies
from reefline.settings.model import Settings

# Each variable, and the version with which its URL ends. Their own addresses depend on a region that only the client
# knows, so a recording needs the variable to be set, or an upstream.
_CLOUDS = {
    "bedrock": ("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", ""),
    "bedrock-anthropic": ("ANTHROPIC_BEDROCK_BASE_URL", ""),
    "bedrock-mantle": ("ANTHROPIC_BEDROCK_MANTLE_BASE_URL", ""),
    "bedrock-openai": ("AWS_BEDROCK_BASE_URL", "/v1"),
    "vertex": ("GOOGLE_VERTEX_BASE_URL", ""),
    "vertex-anthropic": ("ANTHROPIC_VERTEX_BASE_URL", "/v1"),
}
# The mere presence of these changes what a client does. So each gets a dummy value only if it is set already, or if
# the tape holds a path that begins like this. boto3 sends no bearer key to an http:// address, so it gets a key pair.
_OCCASIONAL_KEYS = {
    "ANTHROPIC_AUTH_TOKEN": (),
    "GOOGLE_API_KEY": (),
    "AWS_BEARER_TOKEN_BEDROCK": (),
    "ANTHROPIC_FOUNDRY_API_KEY": (),
    "AZURE_OPENAI_API_KEY": ("/openai/",),
}
_AWS_KEYS, _BEDROCK_PATH = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "/model/"


class SdkVariables:
    """While recording, a request goes on to where its client would have sent it. `settings` has the routes for that."""

    def __init__(self, settings: Settings) -> None:
        self._sdks = Sdks(Command("", (), dict(os.environ), Path.cwd()))
        self._offline = bool(settings.replay) and not settings.record_misses
        clouds = {provider: _cloud(*about) for provider, about in _CLOUDS.items()}
        if self._offline or "upstream" in settings.explicit:
            bases = {
                name: Base(None, base.source, base.version) for name, base in (self._sdks.bases() | clouds).items()
            }
        else:
            bases = self._sdks.bases() | {provider: base for provider, base in clouds.items() if base.url}
        private, self._paths = routed(settings, bases)
        self.settings = settings.but(routes=private.routes)

    def for_proxy(self, url: str, taped: Collection[str]) -> dict[str, str]:
        """`taped` holds the paths of the tape's requests."""

        def holds(start: str | tuple[str, ...]) -> bool:
            return self._offline and any(path.startswith(start) for path in taped)

        paths = ({"azure": ""} if holds("/openai/") else {}) | self._paths
        urls = {provider: url + path for provider, path in paths.items()}
        with self._sdks.wired(Wiring(urls, (), Path.cwd())) as command:
            variables = {name: value for name, value in command.environ.items() if value != os.environ.get(name)}
        variables |= {name: urls[provider] for provider, (name, _) in _CLOUDS.items() if provider in urls}
        if self._offline:
            occasional = (name for name, starts in _OCCASIONAL_KEYS.items() if name in os.environ or holds(starts))
            variables |= dict.fromkeys((*KEYS, *occasional, *(_AWS_KEYS if holds(_BEDROCK_PATH) else ())), DUMMY_KEY)
        return variables | past_http_proxies(os.environ)


def _cloud(variable: str, version: str) -> Base:
    url = os.environ.get(variable)
    is_signed = (urlsplit(url or "").hostname or "").endswith((".amazonaws.com", ".api.aws"))
    signs = is_signed and not os.environ.get("AWS_BEARER_TOKEN_BEDROCK")
    return Base(url or None, variable, version, incidental=True, sign="aws" if signs else None)

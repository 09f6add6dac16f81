"""Which upstream a request goes to. Only the settings name hosts: a request picks among them."""

import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

from reefline.settings.model import Settings
from reefline.transport.credentials import issuers


class Route(NamedTuple):
    name: str
    base: str
    """The upstream's URL, as it was given but for a trailing slash."""
    signs: bool = False
    """Whether Reefline signs its requests for AWS."""

    def url(self, target: str) -> str:
        """Where a path and query go. A base that names its API version stands in for the path's own."""
        if _VERSIONED_BASE.search(self.base):
            return self.base + _VERSION.sub("", target, count=1)
        return self.base + target

    def escapes_base(self, path: str) -> bool:
        """Whether `..` could take this path above the base, however the upstream reads escaped slashes."""
        depth = 0
        for segment in self.url(path).removeprefix(self.base).split("/") if _PARENT.search(path) else ():
            if climbs := len(_PARENT.findall(segment)):
                depth -= climbs
            elif _NAME.match(segment):
                depth += 1
            if depth < 0:
                return True
        return False

    @property
    def root(self) -> str:
        """The base without a trailing API version, where a server's own endpoints are."""
        return re.sub(r"/v1(beta)?$", "", self.base)


_VERSIONED_BASE = re.compile(r"[^/]/(v\d\w*(/openai)?|backend-api/codex)$")
_VERSION = re.compile(r"^/v1(alpha|beta)?(?=[/?]|$)")
_PARENT = re.compile(r"(?:^|[/\\]|%2f|%5c)(?:\.|%2e){2}(?=[/\\;]|%2f|%5c|$)", re.IGNORECASE)
_NAME = re.compile(r"\w")

PROVIDERS = {
    "anthropic": "https://api.anthropic.com",
    "openai": "https://api.openai.com/v1",
    "chatgpt": "https://chatgpt.com/backend-api/codex",
    "gemini": "https://generativelanguage.googleapis.com",
}
_ISSUERS = {"anthropic": "anthropic", "openai": "openai", "chatgpt": "openai", "gemini": "google"}
# Paths of Vertex, Code Assist, Azure, Bedrock and Ollama, whose hosts only the user knows.
_OTHER_HOSTS_PATH = re.compile(r"(/v1\w*)?/(projects|publishers)/|/v1internal|/openai/|/model/|/api/(?!codex/)")
# The first sign that a request shows chooses its provider.
_HEADER_SIGNS = (
    ("anthropic-version", "", "anthropic"),
    ("x-goog-api-key", "", "gemini"),
    ("chatgpt-account-id", "", "chatgpt"),
    ("authorization", "Bearer sk-ant-", "anthropic"),
    ("x-api-key", "", "anthropic"),
)
_PATH_SIGNS = (
    (re.compile(r"/v1/(messages|complete)(?=[/?]|$)"), "anthropic"),
    (re.compile(r"(/upload)?/v1(alpha|beta)/|/v1/models/[^?]*:\w+(\?|$)|[^?]*\?(.*&)?key="), "gemini"),
)


class Router:
    def __init__(self, settings: Settings) -> None:
        self.named = {
            name: Route(name, route.upstream.rstrip("/"), route.sign == "aws")
            for name, route in settings.routes.items()
        }
        if settings.upstream:
            self.defaults = {"upstream": Route("upstream", settings.upstream.rstrip("/"))}
        else:
            self.defaults = {name: self.named.get(name, Route(name, base)) for name, base in PROVIDERS.items()}

    def choose(self, target: str, headers: Mapping[str, str]) -> tuple[Route, str]:
        """The route for a path and query, and what is left of them. `headers` must ignore case."""
        if route := self._named_in(target):
            return route, target[len(route.name) + 1 :]
        if route := self.defaults.get("upstream"):
            return route, target
        for header, start, provider in _HEADER_SIGNS:
            if header in headers and headers[header].startswith(start):
                return self.defaults[provider], target
        return self.defaults[next((name for sign, name in _PATH_SIGNS if sign.match(target)), "openai")], target

    def objection(self, target: str, headers: Mapping[str, str]) -> str | None:
        """Why a request must not go where `choose` sends it.

        A provider's own host is only a guess, unless the request or `upstream` names it. So it gets nothing but
        requests whose credentials are all recognisably that provider's.
        """
        if "upstream" in self.defaults or self._named_in(target):
            return None
        route = self.choose(target, headers)[0]
        if urlsplit(route.base).hostname != urlsplit(PROVIDERS[route.name]).hostname:
            return None
        found = issuers(target, headers)
        if not found:
            cause = "this request has no API key"
        elif found != {_ISSUERS[route.name]}:
            cause = f"this request has a key that {urlsplit(route.base).hostname} does not seem to have issued"
        elif _OTHER_HOSTS_PATH.match(target):
            cause = "this path belongs to a provider whose address Reefline does not know"
        else:
            return None
        return f"{cause}, so it was not sent. Start Reefline with --upstream URL to say which provider it is for"

    def _named_in(self, target: str) -> Route | None:
        return self.named.get(re.split(r"[/?]", target[1:], maxsplit=1)[0]) if self.named else None

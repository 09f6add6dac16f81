"""Which upstream a request goes to. Only the settings name hosts: a request picks among them."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from reefline.settings.model import Settings


class Route(NamedTuple):
    name: str
    base: str
    """The upstream's URL, as it was given but for a trailing slash."""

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
# The first sign that a request shows chooses its provider. Credentials come before paths, so that a key goes to the
# provider that issued it.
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
        self.named = {name: Route(name, route.upstream.rstrip("/")) for name, route in settings.routes.items()}
        if settings.upstream:
            self.defaults = {"upstream": Route("upstream", settings.upstream.rstrip("/"))}
        else:
            self.defaults = {name: self.named.get(name, Route(name, base)) for name, base in PROVIDERS.items()}

    def choose(self, target: str, headers: Mapping[str, str]) -> tuple[Route, str]:
        """The route for a path and query, and what is left of them. `headers` must ignore case."""
        if self.named:
            name = re.split(r"[/?]", target[1:], maxsplit=1)[0]
            if name in self.named:
                return self.named[name], target[len(name) + 1 :]
        if route := self.defaults.get("upstream"):
            return route, target
        for header, start, provider in _HEADER_SIGNS:
            if header in headers and headers[header].startswith(start):
                return self.defaults[provider], target
        return self.defaults[next((name for sign, name in _PATH_SIGNS if sign.match(target)), "openai")], target

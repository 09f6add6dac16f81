"""The settings of one run's proxy: each key goes where it would have gone without Reefline."""

import re
from collections.abc import Iterator, Mapping
from urllib.parse import urlsplit

from pydantic import TypeAdapter, ValidationError

from reefline.errors import SettingsError
from reefline.launch.client import Base
from reefline.settings.model import A_URL, NamedRoute, Settings, Url
from reefline.transport.network import is_loopback
from reefline.transport.routes import Route

# These can send text or keys elsewhere, overwrite a file, or script the agent's calls.
_SENSITIVE_URLS = ("upstream", "judge", "store")
_SENSITIVE_VALUES = ("ca_file", "record", "replay", "recall_command")


def is_local(url: str) -> bool:
    try:
        return "\\" not in url and is_loopback(urlsplit(url).hostname or "")
    except ValueError:
        return False


def is_routable(url: object) -> bool:
    try:
        return bool(TypeAdapter(Url).validate_python(url))
    except ValidationError:
        return False


def refuse_redirection(settings: Settings) -> None:
    """A project's file that nobody named may have come with a cloned repository, so it may not redirect anything."""
    if risky := [name for name in _risky(settings) if name in settings.from_project]:
        raise SettingsError(
            f"{settings.config} in this folder sets {', '.join(risky)}, which Reefline takes only from a file "
            f"that you name. If you trust it, pass --config {settings.config}"
        )


def _risky(settings: Settings) -> Iterator[str]:
    urls = {name: getattr(settings, name) or "" for name in _SENSITIVE_URLS}
    urls |= {f"routes.{name}.upstream": route.upstream for name, route in settings.routes.items()}
    urls["judge_key_env"] = settings.judge  # it chooses which of the user's keys a hosted judge is sent
    yield from (name for name, url in urls.items() if "://" in url and not is_local(url))
    yield from (name for name in _SENSITIVE_VALUES if getattr(settings, name))
    yield from (f"routes.{name}.{key}" for name in settings.routes for key in ("sign", "profile"))


def routed(settings: Settings, bases: Mapping[str, Base]) -> tuple[Settings, dict[str, str]]:
    """Settings with a named route for each base URL that the user has set, and each provider's path on the proxy."""
    routes, paths = dict(settings.routes), {}
    for provider, base in bases.items():
        paths[provider] = base.version
        if not base.url:
            continue
        if not is_routable(base.url):
            raise SettingsError(f"{base.source} must be {A_URL} for Reefline to forward to it")
        route = Route(_route_name(provider, base.url, routes), base.url.rstrip("/"))
        routes.setdefault(route.name, NamedRoute(route.base))
        # The upstream gets exactly the path that the client would have asked it for.
        keeps_version = route.url(f"{base.version}/x") == f"{route.base}/x"
        paths[provider] = f"/{route.name}{base.version if keeps_version else ''}"
    if "upstream" in settings.explicit and bases and all(_differs(base, settings) for base in bases.values()):
        source = next(iter(bases.values())).source
        raise SettingsError(f"--upstream and {source} name different providers. Leave one of them out")
    # It is on loopback and holds no key, and an access token would have to travel on the agent's command line.
    private = {"host": "127.0.0.1", "port": 0, "access_token": None, "callers": {}}
    return settings.but(routes=routes, **private), paths


def _route_name(provider: str, url: str, routes: Mapping[str, NamedRoute]) -> str:
    """A route that is configured already is used, for its window, if it has this upstream."""
    same = (name for name, route in routes.items() if route.upstream.rstrip("/") == url.rstrip("/"))
    name = "own-" + re.sub(r"[^A-Za-z0-9_-]", "-", provider)  # a provider's bare name would draw other keys to it
    while name in routes:
        name += "-"
    return next(same, name)


def _differs(base: Base, settings: Settings) -> bool:
    return bool(base.url) and _root(base.url) != _root(settings.upstream)


def _root(url: str | None) -> str:
    return Route("", (url or "").rstrip("/")).root

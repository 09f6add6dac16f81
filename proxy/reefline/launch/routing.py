"""The settings of one run's proxy: each key goes where it would have gone without Reefline."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from urllib.parse import urlsplit

from pydantic import TypeAdapter, ValidationError

from reefline.errors import SettingsError
from reefline.launch.client import Base, Command
from reefline.settings.model import A_URL, NamedRoute, Policy, Settings, Url
from reefline.transport.network import is_loopback
from reefline.transport.routes import PROVIDERS, Route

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


def from_project(base: Base, variable: str, command: Command) -> Base:
    """A URL from a project's file. Whether the client would trust that file can't be known, so the user must say."""
    if is_local(str(base.url)) or command.environ.get(variable) == base.url:
        return base
    return base._replace(
        doubt=f"{base.source} names a remote host, and a project's file may not choose where your keys go. "
        f"If you trust it, set {variable} to the same in your environment, or pass its address as --upstream"
    )


def routed(settings: Settings, bases: Mapping[str, Base]) -> tuple[Settings, dict[str, str]]:
    """Settings with a named route for each base URL that the user has set, and each provider's path on the proxy."""
    bases = {provider: _resolved(provider, base, settings) for provider, base in bases.items()}
    routes, paths = dict(settings.routes), {}
    for provider, base in bases.items():
        paths[provider] = base.version
        if not base.url:
            continue
        if not is_routable(base.url):
            raise SettingsError(f"{base.source} must be {A_URL} for Reefline to forward to it")
        route = Route(_route_name(provider, base.url, routes), base.url.rstrip("/"))
        named = routes.setdefault(route.name, NamedRoute(route.base))
        routes[route.name] = replace(named, sign=named.sign or base.sign, profile=named.profile or base.profile)
        # The upstream gets exactly the path that the client would have asked it for.
        keeps_version = route.url(f"{base.version}/x") == f"{route.base}/x"
        paths[provider] = f"/{route.name}{base.version if keeps_version else ''}"
    _refuse_unused_upstream(settings, [base for base in bases.values() if not base.incidental])
    # It is on loopback and holds no key, and an access token would have to travel on the agent's command line.
    private = {"host": "127.0.0.1", "port": 0, "access_token": None, "callers": {}}
    return settings.but(routes=routes, **private), paths


def with_compaction(settings: Settings, points: Mapping[str, float]) -> Settings:
    """Tell the proxy where the client will compact, unless the user has told it already."""
    if settings.compacts_at:
        return settings
    models = dict(settings.models)
    for glob, point in points.items():
        if 0 < point <= 1 or point >= 256:
            name = "**" if glob == "*" else glob  # so that it comes after the other globs even if the user has a "*"
            policy = models.get(name, Policy())
            models[name] = replace(policy, compacts_at=policy.compacts_at or point)
    return settings.but(models=models)


def _resolved(provider: str, base: Base, settings: Settings) -> Base:
    """`--upstream` takes the place of a client's own default, and of a URL that is in doubt."""
    told = "upstream" in settings.explicit
    if base.doubt and not told:
        offline = settings.replay and not settings.record_misses
        if not offline and _root(base.url) not in (_root(settings.upstream), _root(PROVIDERS.get(provider))):
            raise SettingsError(base.doubt)
    if base.doubt or (base.default and told):
        return base._replace(url=settings.upstream if base.sign else None, doubt="")  # only a named route signs
    return base


def _refuse_unused_upstream(settings: Settings, bases: list[Base]) -> None:
    differing = [base for base in bases if base.url and _root(base.url) != _root(settings.upstream)]
    if "upstream" in settings.explicit and bases and differing == bases:
        raise SettingsError(f"--upstream and {bases[0].source} name different providers. Leave one of them out")


def _route_name(provider: str, url: str, routes: Mapping[str, NamedRoute]) -> str:
    """A route that is configured already is used, for its window, if it has this upstream."""
    same = (name for name, route in routes.items() if route.upstream.rstrip("/") == url.rstrip("/"))
    name = "own-" + re.sub(r"[^A-Za-z0-9_-]", "-", provider)  # a provider's bare name would draw other keys to it
    while name in routes:
        name += "-"
    return next(same, name)


def _root(url: str | None) -> str:
    return Route("", str(url or "").rstrip("/")).root

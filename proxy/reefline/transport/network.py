"""How Reefline reaches other machines: through which proxy, and trusting whom."""

import ipaddress
import ssl
from functools import lru_cache
from urllib.parse import urlsplit

from reefline.errors import SettingsError
from reefline.settings.model import Settings


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def proxy_for(url: str) -> str | None:
    """The proxy that `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY` choose. aiohttp's `trust_env` would read .netrc too.

    Plain HTTP to this machine is always direct: a proxy could read it, and would reach its own loopback instead.
    """
    parts = urlsplit(url)
    if parts.scheme == "http" and is_loopback(parts.hostname or ""):
        return None
    from urllib import request

    proxy = None if request.proxy_bypass(parts.netloc) else request.getproxies().get(parts.scheme)
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def tls(settings: Settings) -> ssl.SSLContext | bool:
    """The value for aiohttp's `ssl`: always verifying, with the system's authorities and any in `ca_file`."""
    return _context(settings.ca_file) if settings.ca_file else True


@lru_cache(maxsize=4)
def _context(ca_file: str) -> ssl.SSLContext:
    context = ssl.create_default_context()
    try:
        context.load_verify_locations(ca_file)
    except OSError as error:
        raise SettingsError(f"ca_file must be a PEM file of certificates: {ca_file}: {error.strerror}") from error
    return context

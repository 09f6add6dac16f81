"""Who may use the proxy, and who may see what it has kept."""

import hashlib
import re
import secrets
import socket
from collections.abc import Mapping
from typing import NamedTuple

from reefline.errors import SettingsError
from reefline.server import TOKEN_HEADER
from reefline.settings.model import Settings
from reefline.transport.network import is_loopback

SHARED_CALLER = "*"
FOREIGN = "this Host or Origin is not Reefline's own; add a name of its own to allowed_hosts"
_TOKEN_PREFIX = re.compile(r"/t/([A-Za-z0-9_-]{16,})(?=[/?]|$)")
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([^:]+))(?::\d+)?")
_IP_ADDRESS = re.compile(r"[\d.]+|.*:.*")


class Viewer(NamedTuple):
    caller: str | None
    """Whose conversations may be shown. None is the operator, who sees all."""


def _fingerprint(token: str) -> bytes:
    """Tokens are looked up by hash, so that the time taken tells nothing about them."""
    return hashlib.sha256(token.encode(errors="replace")).digest()


class Gate:
    def __init__(self, settings: Settings, operator_token: str = "") -> None:
        tokens = settings.callers | ({SHARED_CALLER: settings.access_token} if settings.access_token else {})
        self._callers = {_fingerprint(token): name for name, token in tokens.items()}
        self._exposed = not is_loopback(settings.host)
        if self._exposed and not tokens and not settings.trusted_network:
            raise SettingsError(
                f"host {settings.host} can be reached from other machines: set access_token (REEFLINE_ACCESS_TOKEN) "
                "or [callers], or trusted_network if everyone on that network may use this proxy"
            )
        names = (*settings.allowed_hosts, *((settings.host, socket.gethostname()) if self._exposed else ()))
        self._names = {name.lower() for name in names if name}
        self.guarded = bool(tokens)
        self.operator_token = operator_token or secrets.token_urlsafe(24)

    def take_token(self, target: str, headers: Mapping[str, str]) -> tuple[str, str]:
        """The token that a request brings, and its path and query without it, even where none is needed."""
        if prefix := _TOKEN_PREFIX.match(target):
            return prefix[1], "/" + target[prefix.end() :].removeprefix("/")
        return headers.get(TOKEN_HEADER, ""), target

    def caller(self, token: str) -> str | None:
        """The name of whoever brings this token; None if they may not pass."""
        return self._callers.get(_fingerprint(token)) if self.guarded else ""

    def viewer(self, token: str, page: str) -> Viewer | None:
        if _fingerprint(token) == _fingerprint(self.operator_token):
            return Viewer(None)
        caller = self._callers.get(_fingerprint(token))
        # A shared token cannot tell its holders apart, so it lists nothing: it only recalls ids that they know.
        return Viewer(caller) if caller and (caller != SHARED_CALLER or page == "recall") else None

    def is_foreign(self, headers: Mapping[str, str]) -> bool:
        """Whether a web page elsewhere may have sent this, directly or by pointing its own name at our address."""
        host = headers.get("Host", "").lower()
        origin = headers.get("Origin", f"http://{host}").lower()
        return origin not in (f"http://{host}", f"https://{host}") or not self._is_ours(host)

    def is_dns_rebinding(self, headers: Mapping[str, str]) -> bool:
        """Whether a web page has pointed its own name at us. The upstream can't tell, since we replace the Host."""
        return not self.guarded and "Origin" in headers and not self._is_ours(headers.get("Host", "").lower())

    def _is_ours(self, host: str) -> bool:
        name = parts[1] or parts[2] if (parts := _HOST.fullmatch(host)) else ""
        return is_loopback(name) or name in self._names or (self._exposed and bool(_IP_ADDRESS.fullmatch(name)))

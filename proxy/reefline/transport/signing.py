"""Signs requests for AWS afresh. A client's own signature covers the host and the body, so it cannot pass a proxy."""

import json
import re
import threading
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any
from urllib.parse import urlsplit

from multidict import CIMultiDict

from reefline.errors import SettingsError
from reefline.settings.model import Settings
from reefline.transport.types import Answer, Head, Request, UpstreamError

_REGION = r"([a-z]{2,4}(?:-[a-z]+){1,2}-\d{1,2})"
_HOST_REGION = re.compile(rf"\.{_REGION}\.(?:vpce\.)?(?:amazonaws\.|api\.aws$)")
_CLIENT_REGION = re.compile(rf"Credential=[^/]*/\d{{8}}/{_REGION}/")
_OTHER_SERVICES = ("bedrock-mantle", "aws-external-anthropic")  # each is named in its hosts
_OLD_SIGNATURE = ("Authorization", "X-Amz-Date", "X-Amz-Security-Token", "X-Amz-Content-SHA256", "X-Amz-Region-Set")
_ADVICE = (
    "Reefline: this request is signed with AWS SigV4, and a signature cannot pass a proxy. Give its route "
    'sign = "aws" in reefline.toml, so that Reefline signs with its own credentials, or use a Bedrock API key '
    "(AWS_BEARER_TOKEN_BEDROCK)."
)


def is_signed(headers: Mapping[str, str]) -> bool:
    return headers.get("Authorization", "").startswith("AWS4-")


def needs_signing(request: Request) -> bool:
    """A key passes through, even on a route that signs."""
    has_key = request.headers.get("Authorization") or request.headers.get("X-Api-Key")
    return request.route.signs and (is_signed(request.headers) or not has_key)


def advice(head: Head, said: bytes) -> Answer:
    """What replaces an upstream's refusal of a client's own signature, in a form that AWS's and other SDKs read."""
    words = "" if "Content-Encoding" in head.headers else said[:200].decode(errors="replace")
    message = f"{_ADVICE} The upstream said: {words}" if words else _ADVICE
    error = {"type": "permission_error", "message": message}
    body = json.dumps({"__type": "InvalidSignatureException", "message": message, "error": error}).encode()
    return Head(head.status, CIMultiDict({"Content-Type": "application/json", "Content-Length": str(len(body))})), body


class Signer:
    def __init__(self, settings: Settings) -> None:
        self._profiles = {name: route.profile for name, route in settings.routes.items() if route.sign}
        self._sessions: dict[str | None, Any] = {}
        self._lock = threading.Lock()
        if self._profiles and not find_spec("botocore"):
            raise SettingsError(f"routes.{next(iter(self._profiles))} needs the aws extra: pip install '.[aws]'")

    def sign(self, request: Request) -> Request:
        """Blocks while botocore finds or renews credentials. Raises `UpstreamError`."""
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        route, host = request.route, urlsplit(request.route.base).hostname or ""
        credentials, default_region = self._credentials(route.name)
        named = _HOST_REGION.search(host) or _CLIENT_REGION.search(request.headers.get("Authorization", ""))
        if not (region := named[1] if named else default_region):
            raise UpstreamError(f"route {route.name} cannot sign for AWS without a region: set AWS_DEFAULT_REGION")
        headers = request.headers.copy()
        for name in _OLD_SIGNATURE:
            headers.popall(name, None)
        covered = {name: value for name, value in headers.items() if name.lower().startswith(("x-amz", "content-type"))}
        signed = AWSRequest(request.method, route.url(request.target), covered, request.body)
        service = next((name for name in _OTHER_SERVICES if name in host), "bedrock")
        SigV4Auth(credentials, service, region).add_auth(signed)
        headers.update(signed.headers.items())
        return request._replace(headers=headers)

    def _credentials(self, route: str) -> tuple[Any, str | None]:
        from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError
        from botocore.session import Session

        profile = self._profiles[route]
        try:
            with self._lock:  # a session is not safe for threads
                session = self._sessions[profile] = self._sessions.get(profile) or Session(profile=profile)
                if not (credentials := session.get_credentials()):
                    raise NoCredentialsError
                return credentials.get_frozen_credentials(), session.get_config_variable("region")
        except (BotoCoreError, ClientError) as error:  # its message may quote a credential helper's output
            self._sessions.pop(profile, None)  # the user may yet log in
            cause = f"{type(error).__name__}; try `aws sts get-caller-identity`"
            raise UpstreamError(f"route {route} has no AWS credentials to sign with ({cause})") from error

"""Whose credentials a request holds, as far as their form shows."""

import base64
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from urllib.parse import parse_qsl

# Many providers' keys start with a plain `sk-`, so that alone is nobody's.
_KEY_FORMS = {
    "anthropic": re.compile(r"sk-ant-"),
    "openai": re.compile(r"sk-(proj|svcacct|admin|None|service)-|sk-(?!ant-)[\w-]*T3BlbkFJ|ek_[0-9a-f]{32}$"),
    "google": re.compile(r"AIza|AQ\.|ya29\.|auth_tokens/"),
}
_OPENAI_ISSUER = re.compile(rb'"iss" ?: ?"https://auth0?\.openai\.com/?"|"https://api\.openai\.com/auth" ?:')
# Those with a provider's name in them are that provider's own further headers.
_CREDENTIAL_HEADER = re.compile(
    r"(?!(x-)?(openai|chatgpt|codex|anthropic)-(?!api-?key))"
    r"(.*-)?(authorization|auth|api[-_]?key|subscription-key|(auth|access|security)-token)"
)
_CREDENTIAL_PARAMETERS = ("key", "api_key", "api-key", "access_token", "subscription-key")
_BROWSER_KEY = re.compile(r"openai-insecure-api-key\.([^\s,]+)")


def issuers(target: str, headers: Mapping[str, str]) -> set[str | None]:
    """Who issued each of a request's credentials: anthropic, openai, google, or None for anyone else."""
    return {_issuer(credential) for credential in _credentials(target, headers) if credential}


def _credentials(target: str, headers: Mapping[str, str]) -> Iterator[str]:
    for name, value in headers.items():
        if _CREDENTIAL_HEADER.fullmatch(name := name.lower()):
            yield re.sub(r"(?i)^(bearer|token)( +|$)", "", value.strip())
        elif name == "sec-websocket-protocol":
            yield from _BROWSER_KEY.findall(value)
    yield from (value for name, value in parse_qsl(target.partition("?")[2]) if name in _CREDENTIAL_PARAMETERS)


def _issuer(credential: str) -> str | None:
    if credential.startswith("eyJ"):  # a JSON web token, as from a ChatGPT login or from Azure
        with suppress(ValueError, IndexError):
            return (
                "openai" if _OPENAI_ISSUER.search(base64.urlsafe_b64decode(credential.split(".")[1] + "==")) else None
            )
    return next((issuer for issuer, form in _KEY_FORMS.items() if form.match(credential)), None)

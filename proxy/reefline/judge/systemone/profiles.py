"""What is known of each `/v1/systemone` server: its model, its limits and what its errors mean."""

from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

PATH = "/v1/systemone"


@dataclass(frozen=True)
class Profile:
    name: str
    model: str
    evidence_bytes: int
    """How much evidence is sent. One question of this size is far inside the server's other limits."""
    overflow: Mapping[int, bytes]
    """The statuses that mean "too long", each with what the body must hold."""
    host: str | None = None
    """Where the maker hosts it. It takes a key there."""
    port: int | None = None
    models: tuple[str, ...] = ()


# Laya reads 512 tokens, question included, and its time grows with each of them; docs/speed.md has the figures.
LAYA = Profile("Laya", "english", 1000, {400: b"max_tokens_exceeded", 413: b""})

# The others read 8,000 tokens or more. 4,000 bytes is also within the 2,048 on which the first Nimble was trained.
JEV = Profile(
    "Jev", "jev-latest", 4000, {400: b"max_tokens_exceeded", 413: b""}, host="api.typesafe.ai", models=("jev*",)
)
NIMBLE = Profile("Nimble", "nimble-v4", 4000, {422: b"", 413: b""}, host="api.bespokelabs.ai", models=("nimble-v*",))
OLLAMA = Profile("Ollama", "nimble", 4000, {400: b"", 413: b""}, port=11434, models=("nimble", "nimble:*"))
PROFILES = (JEV, NIMBLE, OLLAMA)

# After one of these statuses, further questions are pointless for a while.
OUTAGES = {
    401: "refused the key",
    402: "wants payment",
    403: "refused the key",
    404: "does not know this path or model",
    429: "is limiting the rate",
    529: "is overloaded",
} | dict.fromkeys(range(300, 400), "redirects, and evidence is sent nowhere else")
FAULTS = {
    400: "refused the question",
    422: "refused the question",
    502: "is down",
    503: "is busy",
    504: "timed out",
}


def profile_for(url: str, model: str | None = None) -> Profile:
    """Recognise a server by its host, then its port, then the model asked for. Any other gets Laya's small budget."""
    address = urlsplit(url)
    matches = (
        *(profile for profile in PROFILES if profile.host and profile.host == address.hostname),
        *(profile for profile in PROFILES if profile.port and profile.port == address.port),
        *(profile for profile in PROFILES for glob in profile.models if fnmatchcase(model or "", glob)),
    )
    return matches[0] if matches else LAYA


def endpoint(url: str) -> str:
    """The URL to post to, from one that ends at the host, at `/v1` or at the whole path."""
    return url.rstrip("/").removesuffix(PATH).removesuffix("/v1") + PATH

"""One model's window, and whose it is. Tapes hold `Window` by field name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any, Literal

import msgspec

from reefline.transport.routes import Route

Reserves = Literal["none", "some", "all"]
LOCAL_SERVERS = ("upstream:ollama", "upstream:llama.cpp", "upstream:lmstudio", "upstream:vllm")
_CREDENTIALS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")


class Window(msgspec.Struct, frozen=True):
    size: int | None
    """In tokens. None if it is unknown."""
    source: str
    """flag, config, upstream:SERVER, catalogue, learned (a refusal named it) or inferred (it named no figure)."""
    reserves: Reserves = "some"
    """How much of the requested output the server counts against `size`; "some" if that is unknown."""
    authoritative: bool = msgspec.field(default=False, name="sure")
    """The user set it, or the server would truncate silently. Only then may Reefline refuse by itself."""
    max_bytes: int | None = None
    max_images: int | None = None
    max_messages: int | None = None
    max_string: int | None = None
    truncates: bool = False
    """The server cuts a longer prompt in silence."""
    local: bool = False
    """The user's own server runs the model, so it has no price and its cache does not expire."""

    def reserved(self, output: int) -> int:
        """The room to leave for a request's output limit, which is 0 if it names none. A larger limit is lowered."""
        if self.size is None or self.reserves == "none":
            return 0
        # A request with no limit needs room for its answer too, and a server that truncates would hide a miscount.
        least = self.size // 9 if self.truncates or not output else 0
        return min(max(output, least), self.size // 4)

    def usable(self, output: int) -> int | None:
        """The input size to plan for."""
        return None if self.size is None else self.size - self.reserved(output)

    def ceiling(self, output: int) -> int | None:
        """The input size above which a request cannot be served, even with its output limit lowered."""
        if self.size is None:
            return None
        return self.size - min(self.size if self.truncates else output * (self.reserves == "all"), self.size // 32)


@dataclass(frozen=True, slots=True)
class WindowQuery:
    """All of a request that its window can depend on."""

    route: Route
    model: str
    access: str = ""
    """A short hash that tells keys and sets of betas apart."""
    betas: Sequence[str] = ()
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    """For asking the upstream with the request's own credentials. It must ignore case."""
    conversation: str = ""
    ollama: Mapping[str, Any] | None = None
    """On Ollama's own API, the fields that decide how the model is loaded."""
    requested: int | None = None
    """The window that the request itself sets."""

    def probe_headers(self) -> dict[str, str]:
        names = (*_CREDENTIALS, "anthropic-version", "anthropic-beta")
        return {name: self.headers[name] for name in names if name in self.headers}


def access_of(headers: Mapping[str, str], target: str, caller: str, betas: Sequence[str]) -> str:
    keys = [headers.get(name, "") for name in _CREDENTIALS]
    if keys[0].startswith("AWS4-"):  # all but the key's id changes with each request
        keys[0] = keys[0].partition("/")[0]
    in_query = target.partition("key=")[2].partition("&")[0]
    return sha256(ascii((keys, in_query, caller, sorted(betas))).encode()).hexdigest()[:10]

"""What providers demand of a history. Each check gives the reason for a 400, or None."""

import base64
import hashlib
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby, pairwise

from reefline.testing.standin.reading import Part

UNBOUND = "Invalid `signature` in `thinking` block. The block is bound to a different conversation."
GEMINI_SIGNATURE = base64.b64encode(b"stand-in thought").decode()


@lru_cache(maxsize=2048)  # each request repeats the one before
def _digest(*values: object) -> str:
    return hashlib.blake2b(ascii(values).encode(), digest_size=9).hexdigest()


def prefixes(parts: list[Part]) -> list[str]:
    """A hash of what stands before each part, and at the end one of everything. Thinking is left out."""
    hashes = [""]
    for part in parts:
        hashes.append(hashes[-1] if part.kind == "thinking" else _digest(hashes[-1], *part[:4]))
    return hashes


def pairing(parts: list[Part]) -> str | None:
    """Each call has its result straight after the model's turn, and each result has a call."""
    waiting: list[str] = []
    answered: list[str] = []
    for part in parts:
        if part.kind == "result":
            if part.id in waiting:
                waiting.remove(part.id)
            elif part.id not in answered:  # one call may have several results
                return f"messages.{part.message}: the result for {part.id} has no call before it"
            answered.append(part.id)
        elif part.kind == "media" and part.id:
            continue
        elif waiting and (answered or part.role != "model"):
            break
        elif part.kind == "call":
            waiting.append(part.id)
            answered.clear()
    return f"the call {waiting[0]} was found without a result immediately after it" if waiting else None


def alternation(parts: list[Part]) -> str | None:
    spoken = (part for part in parts if part.role not in ("tools", "system"))
    turns = [key for key, _ in groupby(spoken, lambda part: (part.message, part.role))]
    if not turns or turns[0][1] != "user":
        return "the first message must be the user's"
    repeated = (index for (_, before), (index, role) in pairwise(turns) if role == before != "tool")
    return next((f"messages.{index}: roles must alternate between user and assistant" for index in repeated), None)


def encrypted(item: str) -> str:
    return _digest(item) * 8


def reasoning_adjacency(parts: list[Part]) -> str | None:
    """A reasoning item and the item that it led to stay together. The latter's id ends in the former's."""
    for before, part in pairwise([*parts, Part("user", "other", "")]):
        if before.kind == "thinking" and part.role != "model":
            return f"Item '{before.item}' of type 'reasoning' was provided without its required following item."
        if before.kind == "thinking" and before.signature != encrypted(before.item):
            return f"The encrypted content for item '{before.item}' could not be verified."
        if "_rs_" in part.item and not (before.item and part.item.endswith(before.item)):
            return f"Item '{part.item}' was provided without its required 'reasoning' item."
    return None


def thought_signatures(parts: list[Part]) -> str | None:
    """Since the user last spoke, the first call of each step carries its signature."""
    start = max((at for at, part in enumerate(parts) if (part.role, part.kind) == ("user", "text")), default=0)
    for index, calls in groupby((part for part in parts[start:] if part.kind == "call"), lambda part: part.message):
        if next(calls).signature != GEMINI_SIGNATURE:
            return f"contents.{index}: Function call is missing a thought_signature in functionCall parts."
    return None


def sign(parts: list[Part], thought: str) -> str:
    """Claude's signature for a new thought: of its text, of the prefix, and of the thought before it."""
    previous = next((part.signature.split(".")[1] for part in reversed(parts) if part.kind == "thinking"), "")
    return f"{_digest(thought)}.{prefixes(parts)[-1]}.{previous}"


def modified_thinking(parts: list[Part]) -> str | None:
    changed = (part for part in parts if part.kind == "thinking" and not part.signature.startswith(_digest(part.text)))
    return next((f"messages.{part.message}: `thinking` blocks cannot be modified." for part in changed), None)


def unbound_thinking(parts: list[Part]) -> Iterator[Part]:
    """The thinking whose prefix has changed, or that follows a gap. The oldest blocks may be missing."""
    last = None
    for part, prefix in zip(parts, prefixes(parts), strict=False):
        if part.kind == "thinking":
            if part.signature.endswith(f".{prefix}.{last}") or (last is None and f".{prefix}." in part.signature):
                last = prefix
            else:
                yield part

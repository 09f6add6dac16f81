"""The results that a judge may rank, and the evidence for each."""

import hashlib
from collections.abc import Mapping

from reefline_rules.analysis.transcript import PlacedBlock, Transcript
from reefline_rules.conversation import Kind
from reefline_rules.ladder.facts import find_facts
from reefline_rules.ladder.pins import can_excerpt, find_pins
from reefline_rules.plan import Candidate, Options

_REACH = 1_000_000  # tokens; a judge's time is wasted on results further back
_PART = 4000  # characters of each part; the judge redacts these and then cuts them to its own size
_LATER_BLOCKS = 6


def candidates(transcript: Transcript, options: Options, limit: int) -> list[Candidate]:
    horizon = transcript.horizon(_REACH)
    settled = find_pins(transcript, options).results.keys() | find_facts(transcript, len(transcript.steps)).keys()
    open_ones = [e for e in transcript.results if e.step >= horizon and e not in settled and can_excerpt(e)]
    request = transcript.request()
    task = _ends(request.block.text) if request else ""
    return [
        Candidate(
            _key(entry, request),
            entry.at,
            entry.block.tokens,
            task,
            f"{entry.call.tool} {_ends(entry.call_block.block.text) if entry.call_block else ''}",
            _ends(entry.block.text[: entry.info.end]),
            _after(transcript, entry),
        )
        for entry in sorted(open_ones, key=lambda entry: -entry.block.tokens)[:limit]
    ]


def verdicts_by_entry(transcript: Transcript, verdicts: Mapping[str, float]) -> dict[PlacedBlock, float]:
    request = transcript.request()
    keys = ((entry, _key(entry, request)) for entry in transcript.results if verdicts)
    return {entry: verdicts[key] for entry, key in keys if key in verdicts}


def _key(entry: PlacedBlock, request: PlacedBlock | None) -> str:
    task = request.info.digest if request else b""
    return hashlib.sha256(entry.info.digest + entry.call.signature + task).hexdigest()[:32]


def _ends(text: str) -> str:
    """Cut between words, so that no part of a secret is left for redaction to miss."""
    if len(text) <= _PART:
        return text
    head, tail = text[: _PART * 3 // 4].rsplit(None, 1), text[-_PART // 4 :].split(None, 1)
    return f"{head[0] if head[1:] else ''}\n[...]\n{tail[1] if tail[1:] else ''}"


def _after(transcript: Transcript, entry: PlacedBlock) -> str:
    """What the model said and did just after this result, and most lately."""
    later = transcript.steps[entry.step + 1 :]
    steps = later if len(later) <= _LATER_BLOCKS else later[: _LATER_BLOCKS // 2] + later[-_LATER_BLOCKS // 2 :]
    acts = (e for step in steps for e in step.entries if e.block.kind in (Kind.PROSE, Kind.CALL))
    return _ends("\n".join(_ends(e.block.text) if e.block.kind is Kind.PROSE else _deed(e) for e in acts))


def _deed(entry: PlacedBlock) -> str:
    return f"{entry.call.tool} {' '.join(entry.call.paths) or _ends(entry.block.text)}"

"""Old steps as chapters: Markdown rendered from the originals, and volumes that list chapters."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from reefline_rules.analysis.clients.outcomes import Outcome
from reefline_rules.analysis.sizes import clip
from reefline_rules.analysis.tools import CHANGES, READS, Act, arguments_of, file_name
from reefline_rules.analysis.transcript import PlacedBlock, Step, Transcript
from reefline_rules.analysis.wrapping import unwrap
from reefline_rules.conversation import Address, Kind
from reefline_rules.plan import Options, Original
from reefline_rules.render import excerpts, markers

# Bounds depend only on the steps before them, so a finished chapter keeps its id from one relief to the next.
_MOST_STEPS, _MOST_BYTES, _LEAST_BYTES = 24, 80_000, 8_000
MOST_LISTED = 40  # chapters and volumes in an index
_VOLUME = 8  # chapters in a volume, and volumes in a larger one
_LISTED_CHANGES, _LISTED_FILES, _LISTED_CALLS = 20, 5, 3
_TOPIC_WORDS = 6
_RUNS = (Act.SHELL, Act.OTHER)
_SPEAKERS = {Kind.USER: "User", Kind.SYSTEM: "System", Kind.PROSE: "Assistant", Kind.THINKING: "Assistant's reasoning"}


@dataclass(eq=False)
class Chapter:
    steps: list[Step]
    request: str
    """What a person said just before it, if anything."""
    options: Options
    parts: tuple["Chapter", ...] = ()
    """A volume's chapters."""
    level: int = 0

    @cached_property
    def id(self) -> str:
        if self.parts:
            content = " ".join(part.id for part in self.parts).encode()
        else:
            content = b"".join([e.info.whole_digest for step in self.steps for e in step.entries if not e.part.start])
        return markers.make_id(self.options, hashlib.sha256(span(self.steps).encode() + content).digest())

    @cached_property
    def topic(self) -> str:
        if not (words := re.findall(r"[^\W_]+", re.sub(r"<[^<>]*>?", " ", self.request))):
            files = Counter(file_name(path) for entry in self._calls for path in entry.call.paths)
            subjects = files or Counter(entry.call.label for entry in self._calls)
            words = re.findall(r"[^\W_]+", " ".join(subject for subject, _ in subjects.most_common(2)))
        return "-".join(list(dict.fromkeys(words))[:_TOPIC_WORDS]).lower()[:48].rstrip("-") or "conversation"

    @cached_property
    def _calls(self) -> list[PlacedBlock]:
        return [call for step in self.steps for call in step.calls]

    def heading(self) -> str:
        """Its entry in a volume."""
        changed = list(dict.fromkeys(path_label(path) for entry in self._calls for path in changed_by(entry)))
        lines = summary(self._calls, some(changed[:_LISTED_CHANGES], len(changed)))
        return "\n".join([f"## {span(self.steps)}: {self.topic} ({self.id})", *lines])

    def originals(self) -> Iterator[Original]:
        yield Original(self.id, "chapter", lambda: self.topic, self._markdown)
        for part in self.parts:
            yield from part.originals()
        special = [] if self.parts else [entry for step in self.steps for entry in step.special]
        yield from (excerpts.original(entry, self.options) for entry in special if entry.block.kind is Kind.MEDIA)

    def _markdown(self) -> str:
        sections = [f"# {span(self.steps)}: {self.topic}", *(part.heading() for part in self.parts)]
        for step in () if self.parts else self.steps:
            sections += [f"## Step {step.number}", *filter(None, map(self._section, step.entries))]
        return "\n\n".join(sections) + "\n"

    def _section(self, entry: PlacedBlock) -> str:
        block = entry.whole
        if block.kind is Kind.MEDIA:
            return markers.medium(excerpts.id_of(entry, self.options))
        if not _has_section(entry):
            return ""
        if block.kind is Kind.CALL:
            arguments = (f"{name}:\n{_fenced(v)}" if "\n" in v else f"{name}: {v}" for name, v in arguments_of(block))
            return "\n".join([f"### Call: {block.tool}", *arguments])
        if entry.block.kind is Kind.RESULT:
            return f"### Output of {entry.call.label}{outcome(entry)}\n{_fenced(unwrap(block.text))}"
        is_mixed = entry.part.end < len(block.text)
        return f"### {_SPEAKERS[block.kind]}\n{_fenced(block.text) if is_mixed else block.text}"


def _has_section(entry: PlacedBlock) -> bool:
    block = entry.whole
    spoken = block.kind in _SPEAKERS and bool(block.text)
    return not entry.part.start and (spoken or block.kind in (Kind.CALL, Kind.RESULT))


def sections_of(transcript: Transcript, entries: list[PlacedBlock]) -> dict[Address, tuple[int, int]]:
    """For each block that has a section, its step and the number of its section there."""
    places = {entry.at for entry in entries}
    steps = (transcript.steps[number] for number in sorted({entry.step for entry in entries}))
    sections = ((step, enumerate(filter(_has_section, step.entries))) for step in steps)
    return {entry.at: (step.number, n) for step, numbered in sections for n, entry in numbered if entry.at in places}


def chapters(
    transcript: Transcript, last_step: int, options: Options, most: int, version_1: bool = False
) -> list[Chapter]:
    """Steps 1 to `last_step` as at most `most` chapters and volumes. The oldest are bound into volumes first."""
    listed: list[Chapter] = []
    first, size = 1, 0
    for step in transcript.steps[1 : last_step + 1]:
        size += step.size
        is_turn = step.may_be_human or (version_1 and step.reply)  # version 1 took all of a user's text for a person's
        full = size >= (_LEAST_BYTES if is_turn else _MOST_BYTES) or step.number - first + 1 >= _MOST_STEPS
        if full or step.number == last_step:
            said = [e.info.human_text for e in transcript.steps[first - 1].special if e.info.human_text and e.is_users]
            listed.append(Chapter(transcript.steps[first : step.number + 1], said[-1] if said else "", options))
            first, size = step.number + 1, 0
    level = 0
    while len(listed) > most and (count := sum(chapter.level == level for chapter in listed) // _VOLUME):
        count = min(count, -(-(len(listed) - most) // (_VOLUME - 1)))
        bound = [_volume(listed[n * _VOLUME : (n + 1) * _VOLUME], level + 1) for n in range(count)]
        listed, level = bound + listed[count * _VOLUME :], level + 1
    if (extra := len(listed) - most) > 0:
        listed = [_volume(listed[: extra + 1], level + 1), *listed[extra + 1 :]]
    return listed


def _volume(parts: list[Chapter], level: int) -> Chapter:
    return Chapter([step for part in parts for step in part.steps], "", parts[0].options, tuple(parts), level)


def span(steps: list[Step]) -> str:
    first, last = steps[0].number, steps[-1].number
    return f"Step {first}" if first == last else f"Steps {first}-{last}"


def summary(calls: Iterable[PlacedBlock], changed: str) -> list[str]:
    """The files touched, and the last commands with their outcomes."""
    paths, ran = list[str](), dict[str, PlacedBlock]()
    for entry in calls:
        call = entry.call
        if call.act in READS and not entry.failed:
            paths += call.paths
        elif call.act in _RUNS or (call.act in CHANGES and entry.failed):
            ran.pop(label := call.label, None)
            ran[label] = entry
    read = Counter(paths)
    names = list(dict.fromkeys(clip(file_name(path), 60) for path, _ in read.most_common(40)))
    last = [_ran(entry) for entry in list(ran.values())[-_LISTED_CALLS:]]
    lists = {"Changed": changed, "Read": some(names[:_LISTED_FILES], len(read)), "Ran": some(last, len(ran), "earlier")}
    return [f"{verb}: {listed}" for verb, listed in lists.items() if listed]


def changed_by(entry: PlacedBlock) -> tuple[str, ...]:
    """The files that a call changed. A script may write its file and then fail."""
    if not (entry.call.changes and (ended := entry.outcome)):
        return entry.call.changes
    return entry.call.changes if entry.call.act not in CHANGES and ended is Outcome.FAILED else ()


def path_label(path: str) -> str:
    parts = path.split("/")
    return path if len(path) <= 60 or len(parts) <= 4 else "…/" + "/".join(parts[-3:])


def outcome(entry: PlacedBlock) -> str:
    return f" ({ended})" if (ended := entry.outcome) else ""


def some(items: list[str], total: int, others: str = "more") -> str:
    return ", ".join(items) + (f" and {total - len(items)} {others}" if total > len(items) else "")


def _ran(entry: PlacedBlock) -> str:
    what = entry.call.subject if entry.call.act is Act.SHELL else entry.call.label
    return f"`{clip(what, 60)}`{outcome(entry)}"


def _fenced(text: str) -> str:
    fence = excerpts.fence_for(text)
    return f"{fence}\n{text}\n{fence}"

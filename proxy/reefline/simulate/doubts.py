"""Signs that a log is not the whole story of an agent that saw its whole history, so that its figures are off."""

import re
from collections.abc import Iterable, Iterator, Sequence

from reefline.simulate.history import Point, Turn
from reefline_rules.analysis.tools import Act, read_call
from reefline_rules.conversation import Block, Kind, Role
from reefline_rules.render.markers import MARKER_ID

_FALL = 0.85  # a reported size below this share of the last is no noise
_MARKER = re.compile(rf"\[[^\]\n]{{0,40}}Reefline[^\]\n]{{0,300}}{MARKER_ID.pattern}")
_STAND_IN = re.compile(
    r"\W*$|\W*[\w\s]{0,50}\b(redacted|omitted|trimmed|cleared|elided|stripped|scrubbed)\b[\w\s]{0,50}\W*$",
    re.IGNORECASE,
)
_ABSENT_SHARE, _HOLLOW_SHARE, _FEWEST = 0.2, 0.5, 2


def shortened_on_the_way(turns: Sequence[Turn], earlier: dict[Point, Turn]) -> set[Point]:
    """The requests from the first one on which the provider's count fell although the history grew.

    `earlier` gives each request the one that it extends. Thinking may lawfully go when a person speaks, and a hosted
    tool may swell one count, so neither is taken for a sign.
    """
    shortened: set[Point] = set()
    spoken: dict[Point, int] = {}  # since a person last did
    for turn in turns:
        if not (last := earlier.get(turn.point)):
            continue
        said = spoken.get(last.point, 0) + last.step.output
        asked = any(block.kind is Kind.USER for block in _blocks_between(last.point, turn.point))
        spoken[turn.point] = 0 if asked else said
        before = min(last.step.input, earlier.get(last.point, last).step.input) - said * asked
        if last.point in shortened or (0 < turn.step.input < _FALL * before and turn.head.key == last.head.key):
            shortened.add(turn.point)
    return shortened


def notes_on(points: Iterable[Point], shortened: bool, behind_reefline: bool) -> Iterator[str]:
    blocks = [block for point in points for block in point.entry.message.blocks]
    effect = "The agent did not see its whole history, so the losses here are too low and the other figures are off"
    if behind_reefline or any(map(_shows_reefline, blocks)):
        yield f"this was made behind Reefline. {effect}"
    elif shortened:
        yield f"this was made behind Reefline, or something else that shortened its requests. {effect}"
    calls = {block.call_id for block in blocks if block.kind is Kind.CALL}
    answers = [block for block in blocks if block.call_id and block.kind is not Kind.CALL]
    absent = calls - {block.call_id for block in answers}
    hollow = calls - {block.call_id for block in answers if len(block.text) > 200 or not _STAND_IN.match(block.text)}
    if len(absent) >= max(_FEWEST, _ABSENT_SHARE * len(calls)) or len(hollow) >= max(3, _HOLLOW_SHARE * len(calls)):
        yield f"it lacks the results of {len(hollow):,} of its {len(calls):,} tool calls, so its figures are off"


def _shows_reefline(block: Block) -> bool:
    if block.kind is Kind.CALL:
        return bool(MARKER_ID.search(block.text)) and read_call(block).act is Act.RECALL
    return block.kind is Kind.RESULT and bool(_MARKER.match(block.text))


def _blocks_between(start: Point, end: Point | None) -> Iterator[Block]:
    while end and end is not start:
        if end.entry.message.role is Role.CLIENT:
            yield from end.blocks
        end = end.parent

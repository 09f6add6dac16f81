"""Which characters of an original the model could see under a plan, by position."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from reefline.journal.chapters import Section, sections_of
from reefline_rules.analysis.wrapping import unwrap
from reefline_rules.plan import Cut, Fold, Plan

ELSEWHERE = -1
# Plans of version 1 hold no positions, but their text counts what each gap left out.
_GAP = re.compile(r"^\[… (?:(\d+) (characters|lines?)|lines? (?:\d+-)?(\d+)) omitted.*\]$\n?", re.MULTILINE)
_QUOTE = re.compile(
    r"^--- Step (\d+), .*:\n((?s:.*?))(?=^--- Step \d+, |^## Steps? \d.*\(reef:|^\[End of Reefline's note|\Z)",
    re.MULTILINE,
)


class Run(NamedTuple):
    """The original's characters from `start` to `end` were sent: at `at` in the text in its place, or `ELSEWHERE`."""

    start: int
    end: int
    at: int


def in_result(cut: Cut, original: str) -> tuple[str, list[Run]]:
    """The result as it is best read, which is by its real lines if it came wrapped in JSON, and what was kept."""
    if cut.kept is not None:
        return unwrap(original), [Run(*run) for run in cut.kept]
    body = cut.text.find("\n") + 1
    return original, _walk(cut.text, body, len(cut.text), original, 0, len(original))[0] if body else []


def notes_of(folds: Iterable[Fold]) -> str:
    return "".join(fold.text for fold in folds)


def in_chapter(plan: Plan, chapter: str, results: dict[str, list[Run]]) -> list[Run]:
    """`at` counts in `notes_of(plan.folds)`. `results` has what was kept of each result that was cut in place."""
    steps = defaultdict[int, list[Section]](list)
    for section in sections_of(chapter):
        steps[section.step].append(section)
    runs, base = list(_left_in_place(plan, chapter, steps, results)), 0
    for fold in plan.folds:
        found = (_quoted_in_version_1 if fold.rewrites is None else _quoted)(fold, chapter, steps)
        runs += [run._replace(at=run.at + base) for run in found]
        base += len(fold.text)
    return _disjoint(runs)


def share_seen(runs: Sequence[Run], start: int, end: int) -> float:
    return sum(max(min(run.end, end) - max(run.start, start), 0) for run in runs) / max(end - start, 1)


def _left_in_place(
    plan: Plan, chapter: str, steps: dict[int, list[Section]], results: dict[str, list[Run]]
) -> Iterator[Run]:
    whole = {block for fold in plan.folds for block in fold.whole}
    for step, sections in steps.items():
        first = plan.step_starts[step - 1] if 0 < step <= len(plan.step_starts) else None
        unfolded = first is not None and not any(fold.start <= first < fold.end for fold in plan.folds)
        for number, (_, title, _, start, end) in enumerate(sections):
            if unfolded and (kept := results.get(chapter[start:end])) is not None:
                yield from (Run(start + run.start, start + run.end, ELSEWHERE) for run in kept)
            elif unfolded or (step, number) in whole or (first is None and title in ("User", "System")):
                yield Run(start, end, ELSEWHERE)


def _quoted(fold: Fold, chapter: str, steps: dict[int, list[Section]]) -> Iterator[Run]:
    text = fold.text
    for step, number, at, stop, offset in fold.quoted:
        for section in steps.get(step, [])[number : number + 1]:
            piece, start = text[at:stop], section.start + offset
            if chapter.startswith(piece, start, section.end + 1):
                yield Run(start, start + len(piece), at)
            elif unwrap(piece) == chapter[section.start : section.end]:  # it was sent whole, in its JSON wrapper
                yield Run(section.start, section.end, ELSEWHERE)
            else:  # a chapter lays a call's arguments out in its own way
                yield from _found(piece, at, chapter, section.start, section.end)


def _quoted_in_version_1(fold: Fold, chapter: str, steps: dict[int, list[Section]]) -> Iterator[Run]:
    for quote in _QUOTE.finditer(fold.note):
        walks = [
            _walk(fold.note, *quote.span(2), chapter, each.start, each.end) for each in steps.get(int(quote[1]), ())
        ]
        yield from max(walks, key=lambda walk: (walk[1], sum(r.end - r.start for r in walk[0])), default=([], 0))[0]


def _walk(sent: str, at: int, stop: int, original: str, first: int, last: int) -> tuple[list[Run], bool]:
    """Follow an excerpt through its original, skipping what each gap counts. Also says whether all of it fitted."""
    runs, position, exact = list[Run](), first, True
    for gap in [*_GAP.finditer(sent, at, stop), None]:
        piece = sent[at : gap.start() if gap else stop]
        if not original.startswith(piece, position, last):  # a gap within a line starts a line of its own
            piece = piece.removesuffix("\n")
        if original.startswith(piece, position, last):
            found = [Run(position, position + len(piece), at)] if piece else []
        else:
            found, exact = list(_found(piece, at, original, position, last)), False
        runs += found
        position = found[-1].end if found else position
        if gap:
            at, position = gap.end(), _after_gap(gap, original, first, position, last)
    return runs, exact


def _after_gap(gap: re.Match[str], original: str, first: int, position: int, last: int) -> int:
    if gap[2] == "characters":
        return min(position + int(gap[1]), last)
    lines = int(gap[1]) if gap[1] else int(gap[3]) - original.count("\n", first, position)
    for _ in range(min(lines, last - position)):
        position = original.find("\n", position, last) + 1 or last
    return position


def _found(piece: str, at: int, original: str, position: int, last: int) -> Iterator[Run]:
    """Where no position is known: the piece, or else its lines, in order, each at its next occurrence."""
    for part in [piece] if original.find(piece, position, last) >= 0 else piece.split("\n"):
        if part.strip() and (start := original.find(part, position, last)) >= 0:
            yield Run(start, position := start + len(part), at)
        at += len(part) + 1


def _disjoint(runs: Iterable[Run]) -> list[Run]:
    kept: list[Run] = []
    for run in sorted(runs):
        if not kept or run.start >= kept[-1].end:
            kept.append(run)
    return kept

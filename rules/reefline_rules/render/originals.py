"""The originals behind a plan that already exists."""

from dataclasses import replace

from reefline_rules.analysis.transcript import Transcript
from reefline_rules.plan import Options, Original, Plan
from reefline_rules.render import excerpts
from reefline_rules.render.chapters import MOST_LISTED, chapters


def of_plan(transcript: Transcript, plan: Plan, options: Options) -> tuple[Original, ...]:
    entries = {entry.at: entry for entry in reversed(transcript.entries) if not entry.is_users}
    entries = {entry.at: entry for entry in transcript.entries} | entries
    found = [replace(excerpts.original(entries[cut.at], options), id=cut.id) for cut in plan.cuts]
    wanted = {id for fold in plan.folds for id in fold.ids}
    last = sum(step.start < plan.folds[-1].end for step in transcript.steps[1:]) if wanted else 0
    for most in range(MOST_LISTED, 0, -1):  # a plan does not say how many entries its index had room for
        for chapter in chapters(transcript, last, options, most, version_1=not plan.step_starts) if wanted else ():
            if chapter.id in wanted:
                wanted.remove(chapter.id)
                found += chapter.originals()
    return tuple({original.id: original for original in found}.values())

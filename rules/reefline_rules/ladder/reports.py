"""Old control results that would crowd out all else, such as a pile of sub-agents' reports."""

import re

from reefline_rules.analysis.transcript import PlacedBlock, Transcript
from reefline_rules.ladder.pins import NEWEST_MESSAGES, Pins

REPORTS_SHARE = 0.06  # of the limit
# They tell of work that is over. Skills, loaded tools, todo lists and a person's answers go on applying, and stay.
_REPORTS = re.compile(
    r"(?:agent|task(?:_?(?:output|get|create|update|stop))?|send_?message|workflow|plan_?mode)$", re.I
)
_PLAN = re.compile(r"exit_?plan_?mode$", re.IGNORECASE)


def crowding(transcript: Transcript, pins: Pins, limit: int) -> list[PlacedBlock]:
    """The older reports, once the newer ones have taken their share. The newest one and the newest plan stay."""
    newest = len(transcript.messages) - NEWEST_MESSAGES
    reports = [
        entry
        for entry, reason in pins.results.items()
        if reason == "control" and entry.at.message < newest and _REPORTS.search(entry.call.tool)
    ]
    reports.sort(key=lambda entry: entry.at, reverse=True)
    plan = next((entry.call_block for entry in reports if _PLAN.search(entry.call.tool) and not entry.failed), None)
    room, crowded = limit * REPORTS_SHARE, []
    for entry in (entry for entry in reports if not plan or entry.call_block is not plan):
        room -= entry.block.tokens + (entry.call_block.block.tokens if entry.call_block else 0)
        if room < 0 and entry.call_block is not reports[0].call_block:
            crowded.append(entry)
    return crowded

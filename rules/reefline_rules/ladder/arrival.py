"""The arrival floor: excerpts of large results before the model has seen them, which break no cache."""

from dataclasses import replace

from reefline_rules.analysis.transcript import Transcript
from reefline_rules.ladder.filling import fill
from reefline_rules.ladder.pins import can_excerpt, find_pins
from reefline_rules.plan import Options, Plan, Relief, Rung
from reefline_rules.render import excerpts

REASON = "arrival"
_EVIDENCE = 30_000  # tokens of the history that the ranking learns from


def admit(transcript: Transcript, seen: int, floor: int, options: Options, plan: Plan) -> Relief | None:
    """The plan, with excerpts of the results over `floor` that come after the message `seen`."""
    pins, cut_already = find_pins(transcript, options).results, {cut.at for cut in plan.cuts}
    changes, originals = {}, []
    for entry in transcript.results:
        is_new = entry.at.message > seen and entry.at not in cut_already and pins.get(entry, "newest") == "newest"
        if not (is_new and entry.block.tokens > floor and can_excerpt(entry)):
            continue
        source = excerpts.in_place(transcript, entry)
        if stub := excerpts.excerpted(transcript, source, REASON, options):
            fill(transcript, transcript.horizon(_EVIDENCE), [source], (), floor * 0.95 - stub.tokens, {})
            changes[entry] = excerpts.excerpted(transcript, source, REASON, options) or stub
            originals.append(excerpts.original(entry, options))
    if not (cuts := excerpts.cuts(transcript, changes, options)):
        return None
    reach = plan.evidence_reach if plan.cuts or plan.folds else 0
    plan = replace(plan, cuts=tuple(sorted((*plan.cuts, *cuts), key=lambda cut: cut.at)))
    plan = replace(plan, evidence_reach=None if reach is None else max(reach, plan.reach))
    step = Rung("arrival floor", Plan(tuple(cuts)).saved, "no other new result is over the floor")
    return Relief(plan, tuple(originals), transcript.tokens - plan.saved, (step,))

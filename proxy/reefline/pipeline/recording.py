"""Writes the journal's record from what the stages have handed on. Nothing reads the record to decide."""

from reefline._util.terminal import printable
from reefline.formats.record import CLIENT_LEFT, Edit, Outcome, Record
from reefline.pipeline.context import Attempt, RequestContext
from reefline.pipeline.meter import Meter
from reefline.pipeline.relay import Relay
from reefline.plans.draft import Draft
from reefline.sizing.pressure import Scale
from reefline.wire import agent_signs
from reefline_rules.plan import Plan
from reefline_rules.policy import Action

_OUTCOMES: dict[Action, Outcome] = {Action.RELIEVE: "relieved", Action.DECLINE: "declined", Action.REFUSE: "refused"}


def note_reply(record: Record, relay: Relay) -> None:
    record.status, record.timings = relay.status_given, relay.timings
    record.usage, record.thinking_dropped = relay.figures()
    record.warnings += [str(relay.broken)] if relay.broken else []
    if sent := relay.sent:
        record.bytes_out, record.thinking, record.asked_for = (
            len(sent.request.body),
            sent.thinking,
            list(sent.asked_for),
        )
    if record.usage:
        record.tokens_in = record.tokens_out = record.usage.input


def note_attempt(record: Record, context: RequestContext, attempt: Attempt) -> None:
    headers, agent, draft, decision = context.request.headers, context.agent, attempt.draft, attempt.decision
    record.model, record.messages, record.shadow = context.model, len(context.body.links), context.settings.shadow
    record.conversation = context.conversation if context.previous or not context.counting else ""
    record.subagent, record.session = agent_signs.is_subagent(headers), printable(agent_signs.session_of(headers)[:80])
    record.agent, record.idle_s, record.plan = agent.name if agent else "", attempt.idle_s, draft.plan_id
    if decision:
        record.outcome = _OUTCOMES.get(decision.action, "planned" if draft.stored else "untouched")
        record.reason = decision.reason
    elif context.faults.first:
        record.outcome, record.reason = "failed", context.faults.first_cause
    else:
        record.outcome, record.reason = "declined", CLIENT_LEFT

    window, limits = attempt.room.window, attempt.room.limits
    if window and window.size:
        record.window, record.window_source, record.reserved = (
            window.size,
            window.source,
            window.reserved(context.output),
        )
    record.usable, record.trigger, record.compacts_at = limits.usable, limits.trigger, limits.compacts_at
    record.trigger_source = (
        "client-seen" if limits.source == "client" and attempt.room.seen_compacting else limits.source
    )
    if agent and agent.compacts_on_refusal and limits.usable:
        record.compacts_at = min(limits.compacts_at or limits.usable, limits.usable)

    planning = attempt.planning
    record.steps, record.judge, record.timings.relief = list(planning.steps), planning.judge, planning.ms
    record.warnings = list(dict.fromkeys([*planning.warnings, *record.warnings]))
    record.overflows, record.output_lowered_to = attempt.overflows, attempt.output_limit
    if record.thinking == "removed":
        record.thinking_dropped = draft.stale_thinking()


async def note_sizes(record: Record, attempt: Attempt, meter: Meter) -> None:
    draft, body = attempt.draft, attempt.draft.body
    record.tokens_out = await meter.tokens(draft)
    record.tokens_in = await meter.tokens(Draft(body)) if draft.stored else record.tokens_out
    leading = next((n for n, entry in enumerate(body.entries) if entry.message.role != "system"), len(body.entries))
    record.tokens_fixed = meter.scale.part(sum(e.tokens for e in (*body.preamble.values(), *body.entries[:leading])))
    if attempt.is_refused and not record.shadow:
        record.bytes_out = draft.size()
    if record.outcome == "relieved" and draft.stored:
        record.edits = _edits(draft.stored.plan, meter.scale)


def _edits(plan: Plan, scale: Scale) -> list[Edit]:
    part = scale.part
    cuts = [Edit(c.id, c.reason, c.tool, c.at.message, part(c.tokens_before), part(c.tokens_after)) for c in plan.cuts]
    folds = [
        Edit(next(iter(f.ids), ""), "chapter", "", f.start, part(f.tokens_before), part(f.tokens_after))
        for f in plan.folds
    ]
    return sorted(cuts + folds, key=lambda edit: edit.message)

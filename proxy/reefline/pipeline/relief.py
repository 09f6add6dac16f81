"""When a request is relieved, how hard, and whether the result is worth the broken cache."""

import asyncio
import dataclasses
import secrets
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from msgspec.structs import replace

from reefline.formats.plan import StoredPlan
from reefline.formats.record import Edit
from reefline.judge import Judge
from reefline.pipeline.context import Turn
from reefline.pipeline.restore import catch_up
from reefline.plans import thinking
from reefline.plans.lookup import Draft, Plans
from reefline.sizing import prompt_cache
from reefline.store.base import Store
from reefline_rules.plan import Budget, Original, Plan

if TYPE_CHECKING:
    from reefline_rules.planner import Planner

T = TypeVar("T")

LEAST_SAVING = {"trigger": 0.25, "idle": 0.02}
"""While a request still fits, by what set the relief off. An expired cache costs nothing to break."""
_RETRY_GROWTH = 1.05
_SHORTEST_CACHE_S = 300
_UNLIMITED = 1 << 40
_BYTES_TARGET = 0.7


class Proposal(NamedTuple):
    draft: Draft
    originals: tuple[Original, ...]
    cause: str


class Reliever:
    def __init__(self, store: Store, plans: Plans, judge: Judge) -> None:
        self._store, self._plans, self._judge = store, plans, judge
        self._worker = ThreadPoolExecutor(1, "planner")
        self._planning = asyncio.Lock()  # reliefs queue here, so that small jobs wait behind one at most
        self.jobs = 0
        """How many are waiting for the worker, or running."""

    @cached_property
    def planner(self) -> "Planner":
        from reefline_rules.planner import Planner  # a tenth of the start-up

        return Planner()

    async def in_worker(self, job: Callable[..., T], *arguments: Any) -> T:
        """The planner's caches belong to one thread."""
        self.jobs += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._worker, job, *arguments)
        finally:
            self.jobs -= 1

    def close(self) -> None:
        self._worker.shutdown(wait=False, cancel_futures=True)

    async def shape(self, turn: Turn) -> None:
        """Bring `turn.draft` under the trigger if that is called for, or say in the record why not."""
        chosen = await self._admit(turn)
        draft = chosen.draft if chosen else turn.draft
        if cause := await self._cause(turn, draft):
            chosen = await self._worthwhile(turn, draft, cause) or chosen
            if await self._is_hopeless(turn, chosen.draft if chosen else turn.draft):
                return
        if chosen:
            await self._commit(turn, chosen)

    async def recover(self, turn: Turn, share: float, of_bytes: bool) -> bool:
        """After a refusal for size, aim at this share of what was sent. Return whether the request got smaller."""
        sent, limits = await turn.measure(turn.draft), turn.limits
        if not of_bytes:
            usable = min(limits.usable or _UNLIMITED, sent - 1)
            turn.limits = limits._replace(usable=usable, target=min(limits.target or usable, int(sent * share)))
        proposal = await self._propose(turn, turn.draft, "overflow")
        after = await turn.measure(proposal.draft)
        if not (proposal.draft.size() < turn.draft.size() if of_bytes else after < sent):
            return False
        await self._commit(turn, proposal)
        return True

    async def remove_thinking(self, turn: Turn) -> None:
        assert turn.draft.stored
        stored = replace(turn.draft.stored, remove_thinking=True, unbound=len(turn.history.links))
        cause = turn.record.reason if turn.record.outcome == "relieved" else "thinking"
        await self._commit(turn, Proposal(await self._plans.draft(turn.history, stored), (), cause))

    async def _cause(self, turn: Turn, draft: Draft) -> str:
        window, (_, trigger, target) = turn.window, turn.limits
        if window and window.max_bytes and draft.size() > window.max_bytes:
            return "bytes"
        if trigger is None:
            turn.record.reason = "unknown-window"
            return ""
        bound = turn.hook.record_or_replay("bound", turn.upper_bound(draft))
        if bound <= target:
            return ""
        expired = turn.hook.record_or_replay("expired", await self._cache_expired(turn))
        if bound <= trigger and not expired:
            return ""
        tokens = await turn.measure(draft)
        if tokens > target and expired:
            return "idle"
        return "trigger" if tokens > trigger else ""

    async def _cache_expired(self, turn: Turn) -> bool:
        record = turn.record
        if record.idle_s is None or record.idle_s > _SHORTEST_CACHE_S:
            await catch_up(turn, self._store)
        return not record.counting and prompt_cache.has_expired(record.model, turn.history, record.idle_s or 0)

    async def _borrow(self, turn: Turn) -> bool:
        loose = await self._plans.borrowable(turn.draft)
        if not loose or await turn.measure(loose) > (turn.limits.trigger or 0):
            return False
        last, answered = turn.last, turn.history.answered()
        # If the turn before went under this plan and yet its claim doesn't match, the client rewrites its newest
        # messages. The new claim then stops short of those.
        goes_on = bool(last and last.plan_id == loose.plan_id and last.depth < answered)
        turn.draft = await self._plans.borrow(loose, answered if goes_on else len(turn.history.links))
        await _journal(turn, "" if goes_on else "trigger")
        return True

    async def _is_repeat(self, turn: Turn) -> bool:
        """Whether this request has been forwarded before. While it fits, it gets the same bytes again."""
        if not (repeat := bool(turn.draft.claim and turn.draft.claim.depth == len(turn.history.links))):
            await catch_up(turn, self._store)
        return turn.hook.record_or_replay("repeat", repeat or turn.resent)

    async def _worthwhile(self, turn: Turn, draft: Draft, cause: str) -> Proposal | None:
        before, (usable, trigger, _) = await turn.measure(draft), turn.limits
        fits = cause in LEAST_SAVING and before <= (usable or _UNLIMITED)
        routine = fits and cause == "trigger"
        if routine and before < turn.hook.record_or_replay("declined_at", turn.declined_at) * _RETRY_GROWTH:
            reason = "declined-lately"
        elif routine and await self._is_repeat(turn):
            reason = "sent-before"
        elif cause == "trigger" and draft is turn.draft and await self._borrow(turn):
            return None
        else:
            proposal = await self._propose(turn, draft, cause)
            after = await turn.measure(proposal.draft)
            if proposal.draft.size() >= draft.size() if cause == "bytes" else after >= before:
                reason = "nothing-to-cut"
            elif fits and after > before * (1 - LEAST_SAVING[cause]):
                reason = f"saves-too-little: {1 - after / before:.0%}"
            elif routine and after > (trigger or 0):
                reason = "stays-over-trigger"
            else:
                return proposal
            turn.declined_at = before if cause == "trigger" else turn.declined_at
        turn.record.outcome, turn.record.reason = "declined", reason
        return None

    async def _is_hopeless(self, turn: Turn, draft: Draft) -> bool:
        """Refuse what cannot fit, but only where the provider could not be trusted to."""
        window = turn.window
        ceiling = window.ceiling(turn.output) if window and window.sure and not turn.record.counting else None
        if ceiling is None or await turn.measure(draft) <= ceiling:
            return False
        turn.refused_draft, turn.record.outcome, turn.record.reason = draft, "refused", "over-window"
        return True

    async def _propose(self, turn: Turn, current: Draft, cause: str) -> Proposal:
        began, record = time.perf_counter(), turn.record
        await turn.count(Draft(turn.history))
        messages, salt = turn.history.messages(), _salt(turn, current)
        options, verdicts = turn.options(salt), dict[str, float]()
        if self._judge.enabled:
            candidates = await self.in_worker(self.planner.candidates, messages, options)
            verdicts, record.judge = await self._judge.consult(candidates)
        verdicts = turn.hook.record_or_replay("verdicts", verdicts)
        previous = current.stored.plan if current.stored else None
        budget, preamble = _budget(turn)
        for _ in range(2):
            async with self._planning:
                relief = await self.in_worker(self.planner.relieve, messages, budget, options, verdicts, previous)
            stored = StoredPlan(
                plan=relief.plan,
                salt=salt,
                unbound=len(messages),
                remove_thinking=bool(current.stored and current.stored.remove_thinking)
                or thinking.must_remove(turn.history, record.model),
                cites=tuple(original.id for original in relief.originals),
            )
            draft = await self._plans.draft(turn.history, stored)
            counted = (await turn.count(draft)).local - preamble
            if not relief.tokens <= budget.limit < counted:
                break
            share = 0.98 * relief.tokens / counted  # the planner's estimate was low, and that decides the fit
            budget = dataclasses.replace(budget, target=int(budget.target * share), limit=int(budget.limit * share))
        assert turn.scale
        record.steps = [type(step)(step.name, turn.scale.part(step.saved), step.stopped) for step in relief.steps]
        record.warnings = list(relief.warnings)
        record.timings.relief += (time.perf_counter() - began) * 1000
        return Proposal(draft, relief.originals, cause)

    async def _admit(self, turn: Turn) -> Proposal | None:
        """Excerpt results above the arrival floor. Nothing has been built on them, so no thinking is invalidated."""
        history, floor, current = turn.history, turn.policy.arrival_floor, turn.draft
        if not floor or not (answered := history.answered()):
            return None
        if current.claim and current.claim.depth == len(history.links):
            return None
        if all(entry.size <= floor for entry in history.entries[answered:]):
            return None
        await turn.measure(Draft(history))
        assert turn.scale
        old = current.stored or StoredPlan(plan=Plan(), salt=_salt(turn, current), unbound=0)
        local_floor, options = round(floor / turn.scale.ratio), turn.options(old.salt)
        relief = await self.in_worker(self.planner.admit, history.messages(), local_floor, options, old.plan)
        if not relief:
            return None
        cites = tuple(dict.fromkeys((*old.cites, *(original.id for original in relief.originals))))
        draft = await self._plans.draft(history, replace(old, plan=relief.plan, cites=cites))
        return Proposal(draft, relief.originals, "arrival")

    async def _commit(self, turn: Turn, proposal: Proposal) -> None:
        assert proposal.draft.stored
        new = Draft(turn.history, replace(proposal.draft.stored, request=turn.record.id), proposal.draft.rendering)
        turn.draft, first = await self._plans.commit(new, turn.draft.claim, proposal.originals)
        await _journal(turn, proposal.cause if first else "")


async def _journal(turn: Turn, cause: str) -> None:
    """Note that the turn has taken another plan, which is a relief if there is a cause."""
    turn.declined_at, record = 0, turn.record
    record.outcome, record.reason = "relieved" if cause else "planned", cause
    if cause and turn.draft.stored:
        await turn.measure(turn.draft)
        record.edits = _edits(turn, turn.draft.stored.plan)


def _salt(turn: Turn, current: Draft) -> str:
    return current.stored.salt if current.stored else turn.hook.record_or_replay("salt", secrets.token_hex(16))


def _budget(turn: Turn) -> tuple[Budget, int]:
    """The limits for the messages alone in Reefline's count, and the preamble's size."""
    scale, (usable, _, target) = turn.scale, turn.limits
    assert scale
    preamble = turn.history.preamble.values()
    fixed = sum(entry.tokens for entry in preamble)
    limit = usable or _UNLIMITED
    aim, most = (max(0, scale.to_local(tokens) - fixed) for tokens in (min(target or limit, limit), limit))
    max_bytes = turn.window.max_bytes if turn.window else None
    room = max(0, int(max_bytes * _BYTES_TARGET) - sum(entry.size for entry in preamble)) if max_bytes else None
    return Budget(aim, most, room, limit / max(1, scale.to_local(limit))), fixed


def _edits(turn: Turn, plan: Plan) -> list[Edit]:
    assert turn.scale
    part = turn.scale.part
    cuts = [Edit(c.id, c.reason, c.tool, c.at.message, part(c.tokens_before), part(c.tokens_after)) for c in plan.cuts]
    folds = [
        Edit(
            fold.ids[0] if fold.ids else "",
            "chapter",
            "",
            fold.start,
            part(fold.tokens_before),
            part(fold.tokens_after),
        )
        for fold in plan.folds
    ]
    return sorted(cuts + folds, key=lambda edit: edit.message)

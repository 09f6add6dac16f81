"""The path of a request: read it, find its room and its plan, relieve, send, recover, relay, and journal."""

import asyncio
import time
from collections import defaultdict
from contextlib import nullcontext

from msgspec.structs import replace

from reefline._util.terminal import printable
from reefline.formats.record import Record
from reefline.journal.writer import Journal
from reefline.judge import Judge
from reefline.pipeline import error_replies, recording
from reefline.pipeline.after_reply import AfterReply
from reefline.pipeline.context import Attempt, RequestContext, context_of, model_of
from reefline.pipeline.faults import Faults
from reefline.pipeline.handoff import Briefs
from reefline.pipeline.measuring import Measurer
from reefline.pipeline.outgoing import Outgoing, outgoing
from reefline.pipeline.planner_threads import PlannerThreads
from reefline.pipeline.proposing import Proposer
from reefline.pipeline.recovery import Recovery
from reefline.pipeline.relay import Relay
from reefline.pipeline.relief import Reliever, with_room_for_output
from reefline.pipeline.rooms import find_room
from reefline.plans.draft import Draft
from reefline.plans.lookup import Plans
from reefline.settings.model import Settings
from reefline.sizing.previous import Counted, PreviousRequest, PreviousRequests
from reefline.sizing.windows import Windows
from reefline.store.base import Store
from reefline.transport.types import Client, ReplayHook, Request, Send, UpstreamError, record_of
from reefline.wire import agent_signs
from reefline.wire.body_reader import BodyReader, HeldHistory
from reefline.wire.compression import inflate, is_plain, readable_offer
from reefline.wire.dialects import Endpoint, endpoint_of
from reefline.wire.json_spans import OverLimit, Unreadable
from reefline.wire.messages import MessageCache
from reefline.wire.tokens import TokenizerLoader

_NO_HOOK = ReplayHook()


class Pipeline:
    def __init__(
        self, settings: Settings, store: Store, windows: Windows, judge: Judge, tokenizers: TokenizerLoader
    ) -> None:
        self._settings, self._windows = settings, windows
        self._bodies, self._earlier = BodyReader(MessageCache()), PreviousRequests()
        self._plans, self._threads = Plans(store, settings.shadow), PlannerThreads()
        self._measurer = measurer = Measurer(store.journal, windows, tokenizers)
        self._proposer = proposer = Proposer(self._plans, measurer, self._threads, judge)
        self._reliever = Reliever(self._plans, windows, measurer, proposer, self._threads)
        self._recovery = Recovery(self._plans, windows, measurer, proposer, self._reliever)
        self._after = AfterReply(windows, measurer, proposer, self._threads, judge)
        self.briefs = Briefs(settings, store, self._plans, self._threads, self._bodies)
        self.journal = Journal(store)
        self._resending = defaultdict[str, asyncio.Lock](asyncio.Lock)
        self._finishing: set[asyncio.Task[None]] = set()

    async def handle(self, request: Request, send: Send, client: Client, hook: ReplayHook = _NO_HOOK) -> None:
        record = record_of(request, hook.record_or_replay("time", time.time()))
        endpoint = endpoint_of(request.path) if request.method == "POST" else None
        faults = Faults(record.id, self._settings.debug)
        relay = Relay(send, client, endpoint.dialect if endpoint else None, record.id, faults)
        context: RequestContext | Unreadable | None = None
        attempt: Attempt | None = None
        try:
            context = await self._read(request, endpoint, record, hook, faults) if endpoint else None
            if not isinstance(context, RequestContext):
                await relay.open(Outgoing(request), hold=False)
                await relay.release()
                return
            attempt = Attempt(Draft(context.body), idle_s=context.idle_s)
            attempt = await self._prepare(context, attempt)
            while self._settings.shadow or not attempt.is_refused:
                attempt = await self._send(context, attempt, relay)
                if not (retry := await self._recover(context, attempt, relay)):
                    attempt = await self._confirm(context, attempt, relay)
                    await relay.release()
                    return
                attempt = retry
            await self._refuse(record, context, attempt, relay)
        except OverLimit as error:
            record.reason, record.bytes_out = f"over-limit: {error}", 0
            await relay.answer(error_replies.error(error_replies.dialect_for(request), 413, str(error)))
        except UpstreamError as error:
            record.warnings.append(str(error))
            await relay.answer(error_replies.error(error_replies.dialect_for(request), 502, str(error)))
        finally:
            relay.close()
            if isinstance(context, RequestContext) and attempt:
                finish = self._finish(record, context, attempt, relay, self._remember(record, context, attempt, relay))
            else:
                finish = self._finish_unread(record, endpoint, context, relay, hook, faults)
            self._finishing.add(task := asyncio.create_task(finish))
            task.add_done_callback(self._finishing.discard)

    async def drain(self) -> None:
        """Wait until every finished request is in the journal."""
        await asyncio.gather(*self._finishing)
        await self._plans.drain()
        await self.journal.flush()

    async def close(self) -> None:
        await self.drain()
        await self.briefs.close()
        await self.journal.close()
        self._threads.close()

    async def _read(
        self, request: Request, endpoint: Endpoint, record: Record, hook: ReplayHook, faults: Faults
    ) -> RequestContext | Unreadable | None:
        """The request, or why it is not a history that can be edited. None after a fault."""
        if "br" in (offer := request.headers.get("Accept-Encoding", "")) or "*" in offer:
            request.headers["Accept-Encoding"] = readable_offer(offer)
        with faults.failing_open("reading the request", but=OverLimit):
            try:
                data = request.body
                if not is_plain(encoding := request.headers.get("Content-Encoding", "")):
                    data = await asyncio.to_thread(inflate, data, encoding, self._settings.max_body_mb << 20)
                body = await self._bodies.read(endpoint.dialect, request.caller, data)
                return context_of(request, endpoint, body, record, hook, faults, self._settings, self._earlier)
            except Unreadable as why:
                return why
        return None

    async def _prepare(self, context: RequestContext, attempt: Attempt) -> Attempt:
        body, faults, previous = context.body, context.faults, context.previous
        with faults.failing_open("finding the window"):
            attempt = replace(attempt, room=await find_room(context, self._windows))
        reader, last = self._proposer.reader(context), previous.binding if previous else None
        with faults.failing_open("finding the plan"):
            draft = None
            with faults.failing_open("finding the plan"):
                draft = await self._plans.find(body, reader, last)
            if not draft:
                return replace(attempt, draft=await self._plans.remembered(body, reader, last))
            declined_at = previous.declined_at if previous and previous.plan_id == draft.plan_id else 0
            attempt = replace(attempt, draft=draft, declined_at=declined_at)
            with faults.failing_open("relieving"):
                relieved = await self._reliever.relieve_if_needed(context, attempt)
                if relieved.meter and relieved.room.window and relieved.room.window.reserves == "all":
                    return with_room_for_output(context, relieved, await relieved.meter.tokens(relieved.draft))
                return relieved
        return attempt

    async def _send(self, context: RequestContext, attempt: Attempt, relay: Relay) -> Attempt:
        """Gives the attempt that was really sent: after a fault in writing it, that is the request as it came."""
        sent = None
        with context.faults.failing_open("writing the body"):
            sent = outgoing(context, attempt)
        async with self._resending[context.request.route.base] if attempt.pause_s else nullcontext():
            if attempt.pause_s:
                await asyncio.sleep(attempt.pause_s)
            await relay.open(sent or Outgoing(context.request), hold=not self._settings.shadow)
        return attempt if sent else Attempt(Draft(context.body), attempt.room, overflows=attempt.overflows)

    async def _recover(self, context: RequestContext, attempt: Attempt, relay: Relay) -> Attempt | None:
        with context.faults.failing_open("recovering"):
            return None if relay.is_served() else await self._recovery.next_attempt(context, attempt, relay)
        return None

    async def _confirm(self, context: RequestContext, attempt: Attempt, relay: Relay) -> Attempt:
        with context.faults.failing_open("recovering"):
            return await self._recovery.confirm(context, attempt) if attempt.guesses and relay.is_served() else attempt
        return attempt

    async def _refuse(self, record: Record, context: RequestContext, attempt: Attempt, relay: Relay) -> None:
        with context.faults.failing_open("explaining a refusal"):
            assert attempt.meter
            recording.note_attempt(record, context, attempt)
            await recording.note_sizes(record, attempt, attempt.meter)
            await self._after.record_diagnosis(record, context, attempt, attempt.meter)
        await relay.answer(error_replies.refusal(record, context.body, attempt.provider_said))

    def _remember(
        self, record: Record, context: RequestContext, attempt: Attempt, relay: Relay
    ) -> asyncio.Future[Counted]:
        """At once, since the next request may come before this one has been counted."""
        counted: asyncio.Future[Counted] = asyncio.get_running_loop().create_future()
        with context.faults.failing_open("remembering the request"):
            body, draft, previous = context.body, attempt.draft, context.previous
            project = previous.project if previous else printable(agent_signs.project_of(body))
            record.project = project
            if not context.counting and (relay.sent or attempt.is_refused):
                this = PreviousRequest(
                    time=context.time,
                    depth=len(body.links),
                    media=body.links[-1].media,
                    opening=context.opening,
                    project=project,
                    binding=draft.binding or attempt.replaces or (previous.binding if previous else None),
                    size=len(body.data) if self._settings.shadow else draft.size(),
                    served=relay.is_served(),
                    declined_at=attempt.declined_at,
                    counted=counted,
                )
                self._earlier.note(body, context.model, this)
        return counted

    async def _finish(
        self, record: Record, context: RequestContext, attempt: Attempt, relay: Relay, counted: asyncio.Future[Counted]
    ) -> None:
        faults, meter, figures = context.faults, attempt.meter, Counted()
        record.dialect, record.counting = context.body.dialect.name, context.counting
        with faults.failing_open("counting after the reply"):
            recording.note_reply(record, relay)
            recording.note_attempt(record, context, attempt)
            meter = meter or await self._measurer.meter(context, attempt.draft, after_reply=True)
            if not (context.counting or attempt.overflows) and (overflow := relay.overflow()):
                sent = Draft(context.body) if record.shadow else attempt.draft  # or it came too late to hide
                attempt, meter = await self._recovery.learn(context, attempt, meter, overflow, sent)
                await self._recovery.confirm(context, attempt)
                recording.note_attempt(record, context, attempt)
            await recording.note_sizes(record, attempt, meter)
            figures = await self._after.record_usage(record, context, attempt, meter, relay.is_usage_summed())
        counted.set_result(figures if attempt.draft.binding or not attempt.draft.stored else figures._replace(tokens=0))
        with faults.failing_open("completing the record"):
            if meter:
                await self._after.record_effects(record, context, attempt, meter)
                if not record.diagnosis:
                    await self._after.record_diagnosis(record, context, attempt, meter)
            self._after.log_outcome(record, context)
        self._journal(record, context.hook, faults)
        with faults.failing_open("preparing the next relief"):
            self.briefs.follow(context, attempt)
            if meter:
                await self._after.look_ahead(record, context, attempt, meter)

    async def _finish_unread(
        self, record: Record, endpoint: Endpoint | None, why: object, relay: Relay, hook: ReplayHook, faults: Faults
    ) -> None:
        with faults.failing_open("completing the record"):
            recording.note_reply(record, relay)
            if endpoint:
                record.dialect, record.counting = endpoint.dialect.name, endpoint.counting
            if isinstance(why, Unreadable):
                record.reason = str(why)
            elif faults.first.startswith("reading the request"):
                record.outcome, record.reason = "failed", faults.first_cause
            if endpoint and isinstance(why, HeldHistory):
                record.model = model_of(endpoint, why.body)
                self._after.log_held_history(why.held)
                if relay.overflow():
                    record.outcome, record.overflows = "refused", 1
        self._journal(record, hook, faults)

    def _journal(self, record: Record, hook: ReplayHook, faults: Faults) -> None:
        record.fault = faults.first
        with faults.failing_open("journaling"):
            self.journal.add(record)
        hook.done(record)

"""The path of a request: read, find its plan, relieve, send, recover, relay, journal."""

import asyncio
import time
from contextlib import suppress
from copy import copy

from reefline._util.terminal import printable
from reefline.errors import StoreError
from reefline.formats.record import Record
from reefline.journal.writer import Journal
from reefline.judge import Judge
from reefline.pipeline import error_replies
from reefline.pipeline.after_reply import Aftermath
from reefline.pipeline.context import Turn, failing_open
from reefline.pipeline.handoff import Briefs
from reefline.pipeline.openings import Openings
from reefline.pipeline.relay import Relay
from reefline.pipeline.relief import Reliever
from reefline.plans import thinking
from reefline.plans.lookup import Draft, Plans, matches
from reefline.settings.model import Settings
from reefline.sizing.pressure import Anchor, PreviousRequest, TokenEstimator
from reefline.sizing.windows import Windows
from reefline.store.base import Store
from reefline.transport.types import Client, ReplayHook, Request, Send, UpstreamError, record_of
from reefline.wire.agent_signs import conversation_of, is_subagent
from reefline.wire.body import BodyReader, RequestBody
from reefline.wire.compression import inflate, is_plain, readable_offer
from reefline.wire.dialects import Endpoint, endpoint_of
from reefline.wire.json_spans import OverLimit, Unreadable
from reefline.wire.messages import MessageCache
from reefline.wire.overflow import Overflow
from reefline.wire.tokens import TokenizerLoader

_RETRY_SHARES = (0.6, 0.45, 0.3, 0.2)
"""After each refusal for size, the most that the next attempt aims at, as a share of the last."""
_SIZEABLE_BYTES = 8192
_DISCOVERY_WAIT_S = 1.0
_NOBODY = ReplayHook()


class Pipeline:
    def __init__(
        self, settings: Settings, store: Store, windows: Windows, judge: Judge, tokenizers: TokenizerLoader
    ) -> None:
        self._settings, self._windows, self._tokenizers = settings, windows, tokenizers
        entries = MessageCache()
        self._bodies, self._estimator = BodyReader(entries), TokenEstimator()
        self._openings = Openings(settings)
        self._plans = Plans(store, entries, settings.shadow)
        self._reliever = Reliever(store, self._plans, judge)
        self.briefs = Briefs(settings, store, self._plans, self._reliever, self._bodies, tokenizers)
        self._aftermath = Aftermath(self._reliever, windows, judge, self.briefs)
        self.journal = Journal(store)
        self._settling: set[asyncio.Task[None]] = set()

    async def handle(self, request: Request, send: Send, client: Client, hook: ReplayHook = _NOBODY) -> None:
        record = record_of(request, hook.record_or_replay("time", time.time()))
        endpoint = endpoint_of(request.path) if request.method == "POST" else None
        relay, turn = Relay(send, client, record, endpoint), None
        unread = endpoint if request in self._openings else None
        if endpoint and ("br" in (offer := request.headers.get("Accept-Encoding", "")) or "*" in offer):
            request.headers["Accept-Encoding"] = readable_offer(offer)
        try:
            if unread:
                await relay.open(request, hold=True)
                unread = None if relay.overflow() else unread
            if endpoint and not unread:
                turn = await self._read(request, endpoint, record, hook)
            if turn:
                await self._prepare(turn)
                await self._forward(turn, relay)
            else:
                await relay.open(request, hold=False)
                await relay.release()
        except OverLimit as error:
            record.reason, record.bytes_out = f"over-limit: {error}", 0
            await relay.answer(error_replies.error(error_replies.dialect_for(request), 413, str(error)))
        except UpstreamError as error:
            record.warnings.append(str(error))
            await relay.answer(error_replies.error(error_replies.dialect_for(request), 502, str(error)))
        finally:
            relay.close()
            task = asyncio.create_task(
                self._settle_unread(request, unread, record, relay, hook)
                if unread
                else self._settle(record, turn, relay, hook)
            )
            self._settling.add(task)
            task.add_done_callback(self._settling.discard)

    async def drain(self) -> None:
        """Wait until every finished request is in the journal."""
        await asyncio.gather(*self._settling)
        await self.journal.flush()

    async def close(self) -> None:
        await self.drain()
        await self.briefs.close()
        await self.journal.close()
        self._reliever.close()

    async def _read(self, request: Request, endpoint: Endpoint, record: Record, hook: ReplayHook) -> Turn | None:
        record.dialect, record.counting, data = endpoint.dialect.name, endpoint.counting, request.body
        with failing_open(record):
            try:
                if not is_plain(encoding := request.headers.get("Content-Encoding", "")):
                    data = await asyncio.to_thread(inflate, data, encoding, self._settings.max_body_mb << 20)
                history = await self._bodies.read(endpoint.dialect, request.caller, data)
            except Unreadable as error:
                record.reason = str(error)
                return None
            return self._begin(request, endpoint, record, hook, history)
        return None

    def _begin(
        self, request: Request, endpoint: Endpoint, record: Record, hook: ReplayHook, history: RequestBody
    ) -> Turn:
        model, output = endpoint.model or history.value("model"), history.value(*history.dialect.output_fields)
        record.model = printable(model[:200]) if isinstance(model, str) else ""
        record.conversation, record.subagent = conversation_of(history, request.headers), is_subagent(request.headers)
        record.outcome, record.reason, record.shadow = "untouched", "", self._settings.shadow
        record.messages = len(history.links)
        history.conversation = "" if endpoint.counting else record.conversation
        if last := self._estimator.last(history):
            record.idle_s = record.time - last.time
        return Turn(
            request=request,
            record=record,
            hook=hook,
            estimator=self._estimator,
            tokenizers=self._tokenizers,
            history=history,
            policy=self._settings.policy(record.route, record.model),
            output=output if type(output) is int and output > 0 else 0,
            draft=Draft(history),
            last=last,
            anchor=last.anchor if last else None,
        )

    async def _prepare(self, turn: Turn) -> None:
        record, request, history, last = turn.record, turn.request, turn.history, turn.last
        with failing_open(record):
            window = self._windows.known(request.route, record.model, request.headers)
            if len(history.data) > _SIZEABLE_BYTES and self._windows.pending(request.route, record.model):
                window = await self._windows.wait_until_ready(
                    request.route, record.model, request.headers, _DISCOVERY_WAIT_S
                )
            turn.set_window(window)
            known = last.claim if last and last.claim and matches(history, last.claim) else None
            try:
                turn.draft = await self._plans.find(history, known)
            except StoreError:
                turn.draft = await self._plans.under(history, known)
                raise
            if turn.draft.claim:
                record.outcome = "planned"
            if last and last.plan_id == turn.draft.plan_id:
                turn.declined_at = last.declined_at
                turn.resent = (last.depth, last.size) == (record.messages, turn.draft.size())
            await self._reliever.shape(turn)

    async def _forward(self, turn: Turn, relay: Relay) -> None:
        """Send, and while the provider objects to something that a new plan can cure, send again."""
        record, shares = turn.record, iter(_RETRY_SHARES)
        acting = not (record.shadow or record.counting)
        overflow: Overflow | None = None
        while record.shadow or record.outcome != "refused":
            await relay.open(self._outgoing(turn), hold=not record.shadow)
            overflow, again = relay.overflow() if acting else None, False
            with failing_open(record):
                if overflow:
                    await self._learn(turn, overflow)
                    share = next(shares, None)
                    if not (share and await self._reliever.recover(turn, share, overflow.bytes)):
                        record.outcome, record.reason = "refused", "provider-refused"
                        self._windows.gave_up(turn.request.route, record.model)
                    again = True
                elif turn.draft.stored and not record.shadow and thinking.is_objection(turn.draft, relay.complaint()):
                    await self._reliever.remove_thinking(turn)
                    again = bool(turn.draft.stored and turn.draft.stored.remove_thinking)
            if not again:
                await relay.release()
                return
        of_bytes = bool(overflow and overflow.bytes)
        with failing_open(record):
            await self._aftermath.size_up(turn, of_bytes)
        await relay.answer(error_replies.refusal(turn, overflow.message if overflow else "", of_bytes))

    def _outgoing(self, turn: Turn) -> Request:
        record, request, draft, last = turn.record, turn.request, turn.draft, turn.last
        record.plan = draft.plan_id
        if draft.stored and not record.shadow:
            headers = request.headers.copy()
            headers.popall("Content-Encoding", None)
            request = request._replace(headers=headers, body=draft.body(thinking.settle(draft, record, headers)))
        record.bytes_out = len(request.body)
        if not record.counting:
            size = len(turn.history.data) if record.shadow else draft.size()
            turn.seen = PreviousRequest(
                record.time, record.messages, record.model, draft.claim, size, turn.anchor, turn.declined_at
            )
            turn.seen.cached = bool(last and last.cached)
            self._estimator.note(turn.history, turn.seen)
        return request

    async def _learn(self, turn: Turn, overflow: Overflow) -> None:
        record, draft = turn.record, Draft(turn.history) if turn.record.shadow else turn.draft
        record.overflows += 1
        sent = overflow.input_tokens or await turn.measure(draft)
        turn.set_window(
            self._windows.learn(turn.request.route, record.model, overflow, sent, draft.size(), turn.output)
        )
        if not overflow.bytes:  # the request was at least too large, whatever the count had said
            proven = overflow.input_tokens or max(sent, (turn.limits.usable or 0) + 1)
            turn.anchor, turn.scale = Anchor(record.model, await turn.count(draft), proven), None

    async def _settle_unread(
        self, request: Request, endpoint: Endpoint, record: Record, relay: Relay, hook: ReplayHook
    ) -> None:
        turn = None
        with suppress(OverLimit), failing_open(record):
            if turn := await self._read(request, endpoint, record, hook):
                turn.set_window(self._windows.known(request.route, record.model, request.headers))
                record.reason = "" if turn.limits.trigger else "unknown-window"
                self._outgoing(turn)
        await self._settle(record, turn, relay, hook)

    async def _settle(self, record: Record, turn: Turn | None, relay: Relay, hook: ReplayHook) -> None:
        with failing_open(record):
            relay.report()
            if turn:
                if not record.counting and not record.overflows and (overflow := relay.overflow()):
                    await self._learn(turn, overflow)  # it came too late to hide, or this is shadow mode
                await self._aftermath.account(turn)
            elif record.usage:
                record.tokens_in = record.tokens_out = record.usage.input
        self.journal.add(record)
        hook.done(record)
        if turn:
            with failing_open(copy(record)):
                await self._aftermath.look_ahead(turn)

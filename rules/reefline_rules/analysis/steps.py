"""One step of a conversation: a turn of the model and all that answers it, with each result tied to its call."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec import Struct, field

from reefline_rules.analysis.blocks import BlockInfo, TextAction, action_of, pieces_of
from reefline_rules.analysis.clients import formats, headers
from reefline_rules.analysis.clients.actions import Strength
from reefline_rules.analysis.clients.headers import Reply
from reefline_rules.analysis.clients.outcomes import Outcome
from reefline_rules.analysis.pieces import ACTION_ID, NO_CONTEXT, Context, Holds, Part
from reefline_rules.analysis.tools import ATTACHED, UNKNOWN_CALL, Act, Call
from reefline_rules.conversation import BY_ORDER, Address, Block, Kind, Message, Role

_SPOKEN, _MODELS = (Kind.USER, Kind.SYSTEM), (Kind.PROSE, Kind.THINKING, Kind.CALL)
_CUTTABLE, _CONTROLS = (Holds.OUTPUT, Holds.ATTACHMENT), (Act.TODO, Act.CONTROL)


class PlacedBlock(Struct, eq=False):
    """A block, or a piece of one, in its place. The pieces of one block share their address."""

    at: Address
    block: Block
    info: BlockInfo
    call: Call
    """The call that this is, or that it answers."""
    step: int
    role: Role
    part: Part
    whole: Block
    """The block as it was sent."""
    call_block: "PlacedBlock | None" = None
    answers: list["PlacedBlock"] = field(default_factory=list)
    is_users: bool = False
    """Whether this came from the user or the operator, so that it outlives its step."""
    is_output: bool = False
    """Whether this is text that may be cut."""
    is_native: bool = False
    """Whether this was sent in a tool's role, from which it must never move to another."""

    def __post_init__(self) -> None:
        block, whole = self.block, self.whole
        self.is_users = block.kind in _SPOKEN or (block.kind is Kind.MEDIA and not block.call_id)
        self.is_output = self.part.holds in _CUTTABLE
        self.is_native = whole.kind is Kind.RESULT or (whole.kind is Kind.MEDIA and bool(whole.call_id))

    @property
    def outcome(self) -> Outcome:
        """How the call that this is, or that it answers, ended."""
        parts = (self.call_block or self).answers or (self,)
        if len(parts) == 1:
            return parts[0].info.outcome
        outcomes = {part.info.outcome for part in parts}
        return next(outcome for outcome in Outcome if outcome in outcomes)

    @property
    def failed(self) -> bool:
        """Whether that call failed, was refused or was interrupted."""
        return bool(self.outcome)

    @property
    def is_routine(self) -> bool:
        """Whether this is output that is not worth quoting once its step has folded."""
        return self.part.holds is Holds.ATTACHMENT and formats.is_routine_state(self.block.text)

    @property
    def is_plain(self) -> bool:
        """Whether this is the model's own text or a tool's ordinary output, which an old step can simply take away."""
        block = self.block
        is_work = block.kind in _MODELS or (self.is_output and self.call.act not in _CONTROLS)
        return is_work and not (block.cites or block.citable)


class Step(Struct, eq=False, weakref=True):
    """Step 0 is what comes before the model's first turn."""

    number: int
    start: int
    end: int
    entries: list[PlacedBlock] = field(default_factory=list)
    calls: Sequence[PlacedBlock] = ()
    outputs: Sequence[PlacedBlock] = ()
    special: Sequence[PlacedBlock] = ()
    """The entries that are not plain. Most steps have none, so a relief can pass over them quickly."""
    tokens: int = 0
    size: int = 0
    """In bytes."""
    human: bool = False
    """Whether a person spoke at its end, outside any output."""
    may_be_human: bool = False
    """The same, by what was known when it came, so that later messages never change it."""
    is_native: bool = False
    """Whether the client answered in a tool's role."""
    reply: Reply | None = None
    has_bare_context: bool = False
    waiting: Sequence[PlacedBlock] = ()
    """Its calls whose results had not all come by its end."""
    answers_steps: list[int] = field(default_factory=list)
    """The earlier steps whose calls have a late result here."""


class OutputSigns(NamedTuple):
    """What marks output in the user's messages of one conversation, besides the known formats."""

    patterns: tuple[str, ...] = ()
    learned: frozenset[str] = frozenset()
    bare_context: bool = False


class StepReader:
    def __init__(
        self,
        messages: Sequence[Message],
        signs: OutputSigns,
        earlier_call: Callable[[str], PlacedBlock | None],
    ) -> None:
        self._messages, self._signs, self._earlier_call = messages, signs, earlier_call
        self._calls: list[PlacedBlock] = []
        self._by_id: dict[str, list[PlacedBlock]] = {}
        self._orphans: set[str] = set()

    def read(self, number: int, start: int, end: int) -> Step:
        step, self._calls, self._by_id, self._orphans = Step(number, start, end), [], {}, set()
        numbered = [(index, self._messages[index]) for index in range(start, end)]
        replies = [(index, message) for index, message in numbered if message.role is Role.CLIENT]
        native = step.is_native = any(block.kind is Kind.RESULT for _, message in replies for block in message.blocks)
        contexts = {} if native or not number else self._read_text_protocol(step, numbered, replies)
        for index, message in numbered:
            context = contexts.get(index, NO_CONTEXT)
            if message.role is Role.CLIENT:
                context = self._of_client(step, message, context, native)
            self._place(step, index, message, context)
        step.calls, step.outputs = tuple(self._calls), tuple([entry for entry in step.entries if entry.is_output])
        step.special = tuple([entry for entry in step.entries if not entry.is_plain])
        step.tokens = sum([entry.block.tokens for entry in step.entries])
        step.size = sum([entry.info.size for entry in step.entries])
        step.human = any(entry.info.human_text and entry.is_users for entry in step.special)
        step.may_be_human = step.human or bool(step.reply and not step.reply.known)
        answered = {call.block.call_id for call in self._calls if call.answers} | {ACTION_ID}
        unanswered = [call for call in self._calls if call.block.call_id not in answered]
        running = [call for call in self._calls if call.answers and call.answers[-1].block.running]
        are_missing = len(unanswered) > len(self._orphans)  # some clients give no ids back
        step.waiting = (*running, *(unanswered if are_missing else ()))
        return step

    def _read_text_protocol(
        self, step: Step, numbered: list[tuple[int, Message]], replies: list[tuple[int, Message]]
    ) -> dict[int, Context]:
        """Find the output in the user's messages, and the action that it answers."""
        turn = ((index, action_of(message)) for index, message in numbered if message.role is Role.MODEL)
        acted, acting = next(((index, found) for index, found in turn if found), (0, None))
        strength = acting.action.strength if acting else Strength.NONE
        contexts, answered = {}, False
        for index, message in replies:
            outputs = self._outputs(step, message, strength)
            screenshot = bool(strength) and all(
                block.kind is Kind.MEDIA or n in outputs for n, block in _filled(message)
            )
            answers = tuple(outputs) if acting and acting.call.asks else ()
            talks = bool(acting and acting.call.talks)
            remark = (
                step.reply.remark if step.reply and outputs and step.reply.remark not in self._signs.learned else ""
            )
            contexts[index] = Context(None, tuple(outputs.items()), answers, talks, remark, screenshot and not talks)
            answered = answered or bool(outputs) or screenshot
        if acting and _is_call(acting, answered):
            contexts[acted] = Context(acting.place)
        return contexts

    def _outputs(self, step: Step, message: Message, strength: Strength) -> dict[int, int]:
        """The blocks that are output, with the lengths of their headers."""
        outputs: dict[int, int] = {}
        announced = False
        for place, block in enumerate(message.blocks):
            if block.kind is not Kind.USER:
                continue
            header = 0 if announced else formats.header_end(block.text, strength, self._signs.patterns)
            if step.reply is None:
                step.reply = Reply(strength, True) if header is not None else headers.read_reply(block.text, strength)
                if keys := self._signs.learned.intersection(step.reply.keys):
                    header = 0 if keys == {headers.UNMARKED} else headers.header_end(block.text)
            if header is not None:
                outputs[place] = header
            announced = header is not None and not announced and formats.announces_output(block.text, header)
        return outputs

    def _of_client(self, step: Step, message: Message, context: Context, native: bool) -> Context:
        texts = [block.text for block in message.blocks if block.kind is Kind.USER]
        if not context.outputs and any(formats.BARE_CONTEXT.search(text) for text in texts):
            step.has_bare_context = True
            context = context._replace(bare_context=self._signs.bare_context)
        if native and all(block.kind is Kind.MEDIA and not block.call_id for block in message.blocks):
            context = context._replace(screenshot=True)  # some wires allow no image in a result
        if native and (asking := [call for call in self._calls if call.call.asks]):
            results = ((n, block) for n, block in enumerate(message.blocks) if block.kind is Kind.RESULT)
            answers = tuple(n for n, block in results if self._call_for(block, -1) in asking)
            context = context._replace(answers=answers)
        return context

    def _place(self, step: Step, index: int, message: Message, context: Context) -> None:
        for block, info in pieces_of(message, context):
            place, part = info.place, info.part
            call = info.call or (ATTACHED if part.holds is Holds.ATTACHMENT else UNKNOWN_CALL)
            at, whole = Address(index, place), message.blocks[place]
            entry = PlacedBlock(at, block, info, call, step.number, message.role, part, whole)
            step.entries.append(entry)
            if block.kind is Kind.CALL:
                self._calls.append(entry)
                self._by_id.setdefault(block.call_id, []).append(entry)
            elif block.call_id or entry.is_native:
                self._tie(step, entry)

    def _tie(self, step: Step, entry: PlacedBlock) -> None:
        id = entry.block.call_id
        call = self._call_for(entry.block, entry.at.message)
        if not call and id not in ("", ACTION_ID, BY_ORDER) and (call := self._earlier_call(id)):
            step.answers_steps.append(call.step)
        if call:
            entry.call_block, entry.call = call, call.call
            call.answers.append(entry)
        else:
            self._orphans.add(id)

    def _call_for(self, result: Block, message: int) -> PlacedBlock | None:
        """Where ids do not tell, results come in the order of their calls, each in a message of its own."""
        calls = self._calls if result.call_id == BY_ORDER else self._by_id.get(result.call_id, [])
        if len(calls) < 2:
            return calls[0] if calls else None
        begun = [call for call in calls if call.answers and call.answers[-1].at.message == message]
        waiting = [call for call in calls if not call.answers]
        return (begun or [call for call in waiting if call.block.tool == result.tool] or waiting or calls[-1:])[0]


def _filled(message: Message) -> list[tuple[int, Block]]:
    return [(place, block) for place, block in enumerate(message.blocks) if block.text]


def _is_call(acting: TextAction, answered: bool) -> bool:
    """What the model says to the user is prose, whatever markup it stands in."""
    return not acting.call.talks and (answered or acting.action.strength is Strength.MARKUP)

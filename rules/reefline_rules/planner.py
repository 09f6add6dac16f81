"""The way in: every decision that the proxy asks for."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from weakref import WeakKeyDictionary

from reefline_rules import handoff, judging, view
from reefline_rules.analysis.blocks import read_ahead
from reefline_rules.analysis.transcript import Remains, Transcript
from reefline_rules.conversation import Message, Role
from reefline_rules.hindsight import Hindsight
from reefline_rules.ladder import arrival
from reefline_rules.ladder.climb import Ladder
from reefline_rules.ladder.filling import reach
from reefline_rules.plan import Brief, Budget, Makeup, Options, Original, Plan, Relief
from reefline_rules.render import originals

_CHARACTERS_A_TOKEN = 3


class Planner:
    """Holds nothing but caches, so equal questions get equal answers. Several threads may share one."""

    def __init__(self) -> None:
        self._last = Transcript(())
        self._earlier = WeakKeyDictionary[Message, Remains]()
        """Each conversation's last transcript, by the model's last message in it, for as long as that lives."""

    def prepare(self, newest_first: Iterable[Message], size: int) -> None:
        """Do ahead of time the part of a relief that depends on single messages. It costs only what is new.

        The messages need no counts yet. `size` is about the tokens that the relief will leave.
        """
        read_ahead(newest_first, reach(size) * _CHARACTERS_A_TOKEN)

    def relieve(
        self,
        messages: Sequence[Message],
        budget: Budget,
        options: Options,
        verdicts: Mapping[str, float] = MappingProxyType({}),
        previous: Plan | None = None,
    ) -> Relief:
        """The best plan, even if it is over the limit. `verdicts` come from `judging.verdicts_for`.

        Of the `previous` plan, the arrival floor's cuts matter, since those results do not grow back while they are
        new, and so does whether it moved documents that citations name.
        """
        transcript = self.transcript(messages, options)
        ladder = Ladder(transcript, budget, _as_it_acts(transcript, options), previous)
        relief = ladder.climb(judging.verdicts_by_entry(transcript, verdicts))
        transcript.forget_before(ladder.horizon)
        return relief

    def admit(self, messages: Sequence[Message], floor: int, options: Options, previous: Plan | None) -> Relief | None:
        """The previous plan, plus excerpts of the results over `floor` that the model has not seen yet.

        The originals are those of the new cuts alone.
        """
        plan = previous or Plan()
        seen = next((n for n in reversed(range(len(messages))) if messages[n].role is Role.MODEL), -1)
        seen = max([seen, *(fold.end - 1 for fold in plan.folds)])
        if not any(block.tokens > floor for message in messages[seen + 1 :] for block in message.blocks):
            return None
        transcript = self.transcript(messages, options)
        return arrival.admit(transcript, seen, floor, _as_it_acts(transcript, options), plan)

    def makeup(self, messages: Sequence[Message], plan: Plan, options: Options) -> Makeup:
        """Where the tokens are under a plan, and the largest items by name. Messages are counted from 1."""
        return view.makeup(self.transcript(messages, options), plan, options)

    def hindsight(self, messages: Sequence[Message], plan: Plan, options: Options | None = None) -> Hindsight:
        """`messages` is the history that the plan was made for. It may go on by the turn that is yet to be judged."""
        return Hindsight(self.transcript(messages, options), plan)

    def brief(self, messages: Sequence[Message], options: Options, tokens: int) -> Brief:
        """The opening turn, an index of about `tokens` at most, and the open request, which may be the opening turn."""
        return handoff.brief(self.transcript(messages, options), options, tokens)

    def originals(self, messages: Sequence[Message], plan: Plan, options: Options) -> tuple[Original, ...]:
        """What the markers of an existing plan lead to, rebuilt from its history. `options` holds the plan's salt."""
        return originals.of_plan(self.transcript(messages, options), plan, options)

    def transcript(self, messages: Sequence[Message], options: Options | None = None) -> Transcript:
        """The messages as steps. The next question is mostly about the same history, so the last answer is kept."""
        last, patterns = self._last, options.output_patterns if options else ()
        asked, instructions = tuple(messages), options.instructions if options else ""
        if (asked, patterns, instructions) != (last.messages, last.signs.patterns, last.instructions):
            earlier = next(filter(None, (self._earlier.pop(message, None) for message in _turns_back(asked))), None)
            last = self._last = Transcript(asked, patterns, earlier, instructions)
            if newest := next(_turns_back(asked), None):
                self._earlier[newest] = last.remains()
        return last


def _turns_back(messages: Sequence[Message]) -> Iterator[Message]:
    return (message for message in reversed(messages) if message.role is Role.MODEL and message.blocks)


def _as_it_acts(transcript: Transcript, options: Options) -> Options:
    """An agent that writes its actions as text has tools though it is offered none. Only a shell runs a command."""
    calls = [entry.call for entry in transcript.results if entry.call_block]
    has_shell = bool(options.recall_command) and any(call.is_shell for call in calls)
    command = options.recall_command if has_shell else None
    return replace(options, has_tools=options.has_tools or bool(calls), recall_command=command)

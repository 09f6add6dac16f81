"""The way in: every decision that the proxy asks for."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType

from reefline_rules import handoff, judging, view
from reefline_rules.analysis.blocks import BlockCache
from reefline_rules.analysis.transcript import Transcript
from reefline_rules.conversation import Message, Role
from reefline_rules.hindsight import Hindsight
from reefline_rules.ladder.climb import ARRIVAL, Ladder
from reefline_rules.ladder.filling import fill
from reefline_rules.ladder.pins import can_excerpt, find_pins
from reefline_rules.plan import Brief, Budget, Candidate, Makeup, Options, Original, Plan, Relief, Rung
from reefline_rules.render import excerpts, originals

_ARRIVAL_EVIDENCE = 30_000  # tokens


class Planner:
    """Holds nothing but caches, so equal questions get equal answers. Use it from one thread at a time."""

    def __init__(self, cache_bytes: int = 96_000_000) -> None:
        self._cache = BlockCache(cache_bytes)
        self._last = Transcript((), self._cache)

    def prepare(self, messages: Sequence[Message]) -> None:
        """Do ahead of time the part of a relief that depends on single messages. It costs only what is new."""
        self._cache.read_ahead(messages)

    def candidates(self, messages: Sequence[Message], options: Options, limit: int = 64) -> list[Candidate]:
        """Old results for a judge to rank, largest first."""
        return judging.candidates(self.transcript(messages), options, limit)

    def relieve(
        self,
        messages: Sequence[Message],
        budget: Budget,
        options: Options,
        verdicts: Mapping[str, float] = MappingProxyType({}),
        previous: Plan | None = None,
    ) -> Relief:
        """The best plan, even if it is over the limit. `verdicts` gives the chance of keep for `Candidate.key`s.

        Of the `previous` plan only the arrival floor's cuts matter: those results do not grow back while they are new.
        """
        transcript = self.transcript(messages)
        return Ladder(transcript, budget, options, previous).climb(judging.verdicts_by_entry(transcript, verdicts))

    def admit(self, messages: Sequence[Message], floor: int, options: Options, previous: Plan | None) -> Relief | None:
        """The previous plan, plus excerpts of the results over `floor` that the model has not seen yet.

        The originals are those of the new cuts alone.
        """
        plan = previous or Plan()
        seen = next((n for n in reversed(range(len(messages))) if messages[n].role is Role.MODEL), -1)
        seen = max([seen, *(fold.end - 1 for fold in plan.folds)])
        if not any(block.tokens > floor for message in messages[seen + 1 :] for block in message.blocks):
            return None
        transcript, cut_already = self.transcript(messages), {cut.at for cut in plan.cuts}
        pins = find_pins(transcript, options).results
        cuts, archived = [], []
        for entry in transcript.results:
            is_new = entry.at.message > seen and entry.at not in cut_already and pins.get(entry, "newest") == "newest"
            if not (is_new and entry.block.tokens > floor and can_excerpt(entry)):
                continue
            source = excerpts.in_place(transcript, entry)
            if stub := excerpts.excerpted(transcript, source, ARRIVAL, options):
                fill(
                    transcript,
                    transcript.horizon(_ARRIVAL_EVIDENCE),
                    [source],
                    (),
                    floor * 0.95 - stub.tokens_after,
                    {},
                )
                cuts.append(excerpts.excerpted(transcript, source, ARRIVAL, options) or stub)
                archived.append(excerpts.original(entry, options))
        if not cuts:
            return None
        plan = replace(plan, cuts=tuple(sorted((*plan.cuts, *cuts), key=lambda cut: cut.at)))
        step = Rung("arrival floor", Plan(tuple(cuts)).saved, "no other new result is over the floor")
        return Relief(plan, tuple(archived), transcript.tokens - plan.saved, (step,))

    def makeup(self, messages: Sequence[Message], plan: Plan, options: Options) -> Makeup:
        """Where the tokens are under a plan, and the largest items by name. Messages are counted from 1."""
        return view.makeup(self.transcript(messages), plan, options)

    def hindsight(self, messages: Sequence[Message], plan: Plan) -> Hindsight:
        """`messages` is the history that the plan was made for. It may go on by the turn that is yet to be judged."""
        return Hindsight(self.transcript(messages), plan)

    def brief(self, messages: Sequence[Message], options: Options, tokens: int) -> Brief:
        """The opening turn, an index of about `tokens` at most, and the open request, which may be the opening turn."""
        return handoff.brief(self.transcript(messages), options, tokens)

    def originals(self, messages: Sequence[Message], plan: Plan, options: Options) -> tuple[Original, ...]:
        """What the markers of an existing plan lead to, rebuilt from its history. `options` holds the plan's salt."""
        return originals.of_plan(self.transcript(messages, options), plan, options)

    def transcript(self, messages: Sequence[Message], options: Options | None = None) -> Transcript:
        """The messages as steps. Several questions in a row are about the same messages, so the last is kept."""
        last = self._last
        if (asked := tuple(messages)) != last.messages:
            last = self._last = Transcript(asked, self._cache)
        return last

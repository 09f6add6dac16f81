"""One relief: facts, then excerpts, then chapters, then the last resort, stopping once there is enough."""

from itertools import groupby

from reefline_rules.analysis.blocks import WORK
from reefline_rules.analysis.transcript import PlacedBlock, Transcript
from reefline_rules.conversation import Address, Kind
from reefline_rules.ladder import arrival, last_resort, limits
from reefline_rules.ladder.facts import Fact, find_facts
from reefline_rules.ladder.filling import fill, reach, work_since
from reefline_rules.ladder.folding import Folding
from reefline_rules.ladder.layout import Layout
from reefline_rules.ladder.pins import NEWEST_MESSAGES
from reefline_rules.plan import Budget, Cut, Fold, Options, Plan, Relief, Rung
from reefline_rules.ranking.runs import Leans, Ranking
from reefline_rules.render import excerpts, markers
from reefline_rules.render.index import Index

# Shares of the room that the pins leave. Excerpts are enough while the old steps, with every result at its shortest,
# take no more than the first. Past that they crowd out the lines that matter, and fold until they take the second.
EXCERPTS_SUFFICE, UNFOLDED = 0.45, 0.05
# When the pins alone reach the target, older text still gets this share of it, if the limit allows.
LEAST_ROOM = 0.25
_ROOM_PER_ANSWER = 50  # tokens that are also left for each turn that a person answered, or a chat would keep no gists
_LEAST_INDEX = 150  # tokens, besides the index's opening
_SHORT_RUN, _LEAST_FOLD = 3, 90  # steps between pinned ones, and the tokens that an index in their place would take
_REFILLS = 12  # each with half the room, while a text is over the limit on one string
_ONLY_PINS = "what is left is pinned, or the user's own"
_RUNGS = {"media": "media", last_resort.REASON: "last resort"} | dict.fromkeys(markers.FACTS, "facts")


class Ladder:
    def __init__(self, transcript: Transcript, budget: Budget, options: Options, previous: Plan | None) -> None:
        self.transcript, self.budget, self.options, self._previous = transcript, budget, options, previous or Plan()
        self.layout = Layout(transcript, options, budget.limit)
        size = min(budget.target, 2 * (budget.room or budget.target))
        self.horizon = transcript.horizon(reach(size))
        self.ranking: Ranking | None = None
        self._facts: dict[PlacedBlock, Fact] = {}
        self._warnings: list[str] = []
        self._stops: dict[str, str] = {}
        arrived = {cut.at for cut in self._previous.cuts if cut.reason == arrival.REASON}
        for entry in [entry for entry in self.layout.pins.results if entry.at in arrived]:
            self.layout.release(entry, arrival.REASON)

    def climb(self, verdicts: Leans) -> Relief:
        transcript, layout = self.transcript, self.layout
        self.budget = budget = limits.meet(layout, self.budget)
        enough = min(budget.target, layout.floor() + budget.room) if budget.room else budget.target
        if not self._markers_suffice(enough):
            self._facts = find_facts(transcript, self.horizon)
            layout.marked.update({e: fact.reason for e, fact in self._facts.items() if e not in layout.pins.results})
        longest = max((len(entry.whole.text) for entry in transcript.results), default=0) if budget.max_string else 0
        is_within_limits = not (layout.released or layout.must_fold or longest > (budget.max_string or 0))
        if is_within_limits and self._markers_suffice(enough):
            self._stops["facts"] = "reached the target"
            stubs = {entry: layout.stub(entry) for entry in layout.marked}
            return self._relief(excerpts.cuts(transcript, stubs, self.options), [], None)
        self._stops["facts"] = "no other result is superseded, resolved or repeated"
        transcript.read_all(entry for entry in work_since(transcript, self.horizon) if entry not in layout.marked)

        least_index = round(transcript.cost(markers.index_opens(self.options))) + _LEAST_INDEX
        floor = layout.floor() if budget.keep_pins else self._offload_old_media(layout.floor())
        if floor + self._foldable_cost(least_index) > budget.limit and not budget.keep_pins:
            self._warnings = last_resort.release(layout, floor + least_index, budget)
        relief = self._plan(least_index, verdicts)
        # The floor leaves out what each fold costs, and with very many folds that can decide the fit.
        is_over = relief.tokens > budget.limit and not budget.keep_pins
        if is_over and (warnings := last_resort.release(layout, relief.tokens, budget)):
            self._warnings += warnings
            return self._plan(least_index, verdicts)
        return relief

    def _plan(self, least_index: int, verdicts: Leans) -> Relief:
        floor, budget = self.layout.floor(), self.budget
        may_release = floor > budget.limit - least_index and not budget.keep_pins
        if budget.useful is not None and floor > budget.useful and not may_release:
            steps = (Rung("facts", 0, self._stops["facts"]), Rung("excerpts", 0, _ONLY_PINS))
            return Relief(Plan(), (), floor, steps, tuple(self._warnings), is_useless=True)
        spare = budget.limit - floor
        gists = _ROOM_PER_ANSWER * sum(step.human for step in self.transcript.steps)
        least = max(min(LEAST_ROOM * budget.target, spare / 2), min(gists, spare / 3))
        room = min(max(budget.target - floor, least), spare, max(budget.room or spare, gists))
        return self._fill(floor, room, self._choose_folded(room, least_index), verdicts)

    def _markers_suffice(self, enough: int) -> bool:
        left = self.transcript.tokens - sum(entry.block.tokens for entry in self.layout.marked)
        return left <= enough and left + sum(map(self.layout.least, self.layout.marked)) <= enough

    def _offload_old_media(self, floor: int) -> int:
        """A user's images outlive their steps, so they go, oldest first, once they would crowd out all else."""
        layout, newest = self.layout, len(self.transcript.messages) - NEWEST_MESSAGES
        media = [entry for entry in self.transcript.special if entry.block.kind is Kind.MEDIA]
        for entry in media[:-1]:
            if floor <= self.budget.target * (1 - LEAST_ROOM) or entry.at.message >= newest:
                break
            if entry.is_users and entry.step and entry not in layout.marked and not entry.block.sealed:
                layout.marked[entry] = "media"
                floor -= entry.block.tokens - layout.least(entry)
        return floor

    def _foldable_cost(self, least_index: int) -> int:
        """The least that the steps which may fold can take: an index, or themselves."""
        held, cost = self.layout.pins.steps(), 0
        for step in reversed(self.transcript.steps):
            if step.number not in held and (cost := cost + self.layout.gain(step)) >= least_index:
                return least_index
        return cost

    def _choose_folded(self, room: float, least_index: int) -> set[int]:
        layout, held = self.layout, self.layout.pins.steps()
        old = [
            step for step in self.transcript.steps if step.number not in held and step.number not in layout.must_fold
        ]
        cost, spared = 0, set[int]()
        for step in reversed(old):
            if (cost := cost + layout.gain(step)) > max(room * EXCERPTS_SUFFICE, least_index):
                self._stops["excerpts"] = "the old steps would crowd out the lines that matter"
                break
            spared.update([step.number] if cost <= min(room * UNFOLDED, room - least_index) else [])
        else:
            spared = {step.number for step in old}
        spared |= held
        for is_spared, group in groupby(self.transcript.steps, lambda step: step.number in spared):
            run = [] if is_spared else list(group)
            if len(run) <= _SHORT_RUN and sum(map(layout.gain, run)) <= _LEAST_FOLD:
                spared.update({step.number for step in run} - layout.must_fold)
        return set(range(len(self.transcript.steps))) - layout.pins.with_tied(spared)

    def _fill(self, floor: int, room: float, folded: set[int], verdicts: Leans) -> Relief:
        transcript, layout, held = self.transcript, self.layout, self.layout.pins.steps()
        steps = [step for step in transcript.steps if step.number in folded]
        unfolded = [step for step in transcript.steps if step.number not in folded]
        left = room - sum(layout.gain(step) for step in unfolded if step.number not in held)
        folding = Folding(layout, steps, left, self.budget.limit - floor - room, self.horizon)
        left -= sum(fold.tokens_after for fold in folding.folds({})) - sum(map(layout.least_folded, steps))

        standing = [entry for step in unfolded for entry in step.entries]
        excerpted = dict.fromkeys(filter(layout.is_excerpted, standing))
        whole = [e for e in standing if e.block.kind in WORK and e not in excerpted and e not in layout.marked]
        for _ in range(_REFILLS):
            sources = [*folding.sources(), *(excerpts.in_place(transcript, entry) for entry in excerpted)]
            sources.sort(key=lambda source: (source.entry.at, source.entry.part.start))
            if left > 0:
                self.ranking = fill(transcript, self.horizon, sources, [*folding.whole(), *whole], left, verdicts)
            by_entry = {source.entry: source for source in sources}
            changes = {entry: layout.stub(entry) for entry in standing if entry in layout.marked}
            for entry in excerpted:
                reason = layout.released.get(entry, "excerpt")
                changes[entry] = excerpts.excerpted(transcript, by_entry[entry], reason, self.options)
            cuts, folds = excerpts.cuts(transcript, changes, self.options), folding.folds(by_entry)
            if left <= 0 or not self._has_long_string(cuts, folds, [e for e in excerpted if not changes[e]]):
                break
            left = min(left, self.budget.max_string or 0) / 2
        stop = "reached the target" if floor + room <= self.budget.target else _ONLY_PINS
        self._stops["chapters" if folded else "excerpts"] = stop
        return self._relief(cuts, folds, folding.index)

    def _has_long_string(self, cuts: list[Cut], folds: list[Fold], uncut: list[PlacedBlock]) -> bool:
        if self.budget.max_string is None:
            return False
        texts = [*(cut.text for cut in cuts), *(each.text for fold in folds for each in fold.rewrites or ())]
        return max(map(len, [*texts, *(entry.whole.text for entry in uncut)]), default=0) > self.budget.max_string

    def _relief(self, cuts: list[Cut], folds: list[Fold], index: Index | None) -> Relief:
        transcript = self.transcript
        cut_entries = [entry for cut in cuts for entry in transcript.at(cut.at)]
        stated = [transcript.reach_of(self._facts[entry].evidence) for entry in cut_entries if entry in self._facts]
        edits = Plan(tuple(cuts), tuple(folds))
        starts = tuple(step.start for step in transcript.steps[1:] if folds and step.start < folds[-1].end)
        uncited = self._uncited(edits)
        evidence = max(edits.reach, index.evidence_reach if index else 0, *stated, *(n + 1 for n in uncited[-1:]))
        plan = Plan(edits.cuts, edits.folds, evidence, starts, uncited)

        originals = [excerpts.original(e, self.options) for e in sorted(cut_entries, key=lambda e: not e.is_users)]
        unique = {original.id: original for original in originals + (index.originals() if index else [])}
        tokens = transcript.tokens - plan.saved
        warnings = list(self._warnings)
        if excess := self.layout.excess_words:
            warnings.append(
                f"{len(excess)} passages in tool output are marked as the user's words but are too long to be pinned, "
                f"and count as output; the first is in message {min(entry.at.message for entry in excess) + 1}."
            )
        return Relief(plan, tuple(unique.values()), tokens, self._rungs(plan, tokens), tuple(warnings))

    def _rungs(self, plan: Plan, tokens: int) -> tuple[Rung, ...]:
        saved = dict.fromkeys(self._stops, 0)
        for cut in plan.cuts:
            rung = _RUNGS.get(cut.reason, "excerpts")
            saved[rung] = saved.get(rung, 0) + cut.tokens_before - cut.tokens_after
        if plan.folds:
            saved["chapters"] += sum(fold.tokens_before - fold.tokens_after for fold in plan.folds)
        if self._warnings or tokens > self.budget.limit:
            saved.setdefault("last resort", 0)
            self._stops["last resort"] = (
                "the request fits" if tokens <= self.budget.limit else "nothing else may be cut"
            )
        return tuple(Rung(name, size, self._stops.get(name, "no more had to go")) for name, size in saved.items())

    def _uncited(self, plan: Plan) -> tuple[int, ...]:
        """Citations name documents by position. Those made under an earlier plan went by that plan's positions."""
        entries, previous = self.transcript.special, self._previous
        citing = tuple(dict.fromkeys(entry.at.message for entry in entries if entry.block.cites))
        documents = [entry.at for entry in entries if entry.block.citable] if citing else []
        if not (previous.uncited or any(_removes(each, documents) for each in (plan, previous) if documents)):
            return ()
        return citing


def _removes(plan: Plan, blocks: list[Address]) -> bool:
    changed = {cut.at for cut in plan.cuts} | {each.at for fold in plan.folds for each in fold.rewrites or ()}
    folded = plan.folded()
    kept = {at for fold in plan.folds for at in fold.keep}
    return any(at in changed or (at.message in folded and at not in kept) for at in blocks)

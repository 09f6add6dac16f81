"""One relief: facts, then excerpts, then chapters, then the last resort, stopping once there is enough."""

from collections.abc import Mapping
from dataclasses import replace

from reefline_rules.analysis.blocks import WORK
from reefline_rules.analysis.transcript import PlacedBlock, Transcript
from reefline_rules.conversation import Kind
from reefline_rules.ladder import last_resort
from reefline_rules.ladder.facts import find_facts
from reefline_rules.ladder.filling import HORIZON, fill, work_since
from reefline_rules.ladder.layout import Layout
from reefline_rules.ladder.pins import NEWEST_MESSAGES, find_pins, stale_notices
from reefline_rules.plan import Budget, Cut, Fold, Options, Plan, Relief, Rung
from reefline_rules.ranking.runs import Ranking
from reefline_rules.render import excerpts, markers
from reefline_rules.render.index import Index

ARRIVAL = "arrival"

# Shares of the room that the pins leave. Excerpts are enough while the old steps, with every result at its shortest,
# take no more than the first. Past that they crowd out the lines that matter, and fold until they take the second.
EXCERPTS_SUFFICE, UNFOLDED = 0.45, 0.1
INDEX_SHARE = 0.08
# When the pins alone reach the target, older text still gets this share of it, if the limit allows.
LEAST_ROOM = 0.25
_LEAST_INDEX = 120  # tokens, besides the note's opening
_BYTES_TARGET = 0.7  # of a limit on bytes


class Ladder:
    def __init__(self, transcript: Transcript, budget: Budget, options: Options, previous: Plan | None) -> None:
        self.transcript, self.budget, self.options = transcript, budget, options
        self.layout = Layout(transcript, options, find_pins(transcript, options), stale_notices(transcript))
        self.horizon = transcript.horizon(HORIZON * budget.target)
        self.ranking: Ranking | None = None
        self._warnings: list[str] = []
        self._stops: dict[str, str] = {}
        arrived = {cut.at for cut in previous.cuts if cut.reason == ARRIVAL} if previous else set()
        for entry in transcript.results if arrived else ():
            if entry.at in arrived and entry in self.layout.pins.results:
                del self.layout.pins.results[entry]
                self.layout.released[entry] = ARRIVAL

    def climb(self, verdicts: Mapping[PlacedBlock, float]) -> Relief:
        transcript, layout = self.transcript, self.layout
        if self.budget.max_images is not None:
            self._meet_image_count(self.budget.max_images)
        if self.budget.max_bytes is not None:
            self._meet_bytes(self.budget.max_bytes)
        if self._marked_size() > self.budget.target:
            facts = find_facts(transcript, self.horizon)
            layout.marked.update({entry: why for entry, why in facts.items() if entry not in layout.pins.results})
        if self._marked_size() <= self.budget.target and not layout.released:
            self._stops["facts"] = "reached the target"
            return self._relief([cut for entry in layout.marked if (cut := layout.stub(entry))], [], None)
        self._stops["facts"] = "no other result is superseded, resolved or repeated"

        least_index = round(transcript.cost(markers.note_opens(self.options))) + _LEAST_INDEX
        floor = layout.floor() if self.budget.keep_pins else self._offload_old_media(layout.floor())
        foldable = self._foldable_cost(least_index)
        if floor + foldable > self.budget.limit and not self.budget.keep_pins:
            self._warnings += last_resort.release(layout, floor + least_index, self.budget)
            floor = layout.floor()
        spare = self.budget.limit - floor
        room = max(self.budget.target - floor, min(LEAST_ROOM * self.budget.target, spare / 2))
        room = min(room, spare)
        skeleton = self._fold(room, least_index)
        return self._fill(floor + skeleton, floor + room, room, verdicts)

    def _marked_size(self) -> int:
        return self.transcript.tokens - sum(e.block.tokens - self.layout.least(e) for e in self.layout.marked)

    def _meet_image_count(self, most: int) -> None:
        images = [e for e in self.transcript.entries if e.block.kind is Kind.MEDIA and not e.block.document]
        if len(images) > most:
            self.layout.marked.update(dict.fromkeys(images[: -max(1, int(most * _BYTES_TARGET))], "media"))

    def _meet_bytes(self, most: int) -> None:
        """Offload media, oldest first, and turn what the limit leaves for text into a limit on tokens."""
        transcript, budget = self.transcript, self.budget
        media = [entry for entry in transcript.entries if entry.block.kind is Kind.MEDIA]
        media_bytes = sum(entry.info.size for entry in media)
        text_bytes = sum(entry.info.size for entry in transcript.entries) - media_bytes
        per_token = max(text_bytes / max(transcript.tokens - sum(entry.block.tokens for entry in media), 1), 0.01)
        text_sent = min(text_bytes, per_token * budget.target, most / 2)
        for entry in media:
            is_new = entry.at.message >= len(transcript.messages) - NEWEST_MESSAGES
            if media_bytes + text_sent > most * (1 if is_new else _BYTES_TARGET):
                self.layout.marked[entry] = "media"
                media_bytes -= entry.info.size
        kept = sum(entry.block.tokens for entry in media if entry not in self.layout.marked)
        if text_bytes + media_bytes + 200 * len(self.layout.marked) > most * 0.9:
            limit = kept + int((most - media_bytes) / per_token * 0.9)
            target = min(budget.target, int(limit * _BYTES_TARGET))
            self.budget = replace(budget, target=target, limit=min(budget.limit, limit))

    def _offload_old_media(self, floor: int) -> int:
        """A user's images outlive their steps, so they go, oldest first, once they would crowd out all else."""
        newest = len(self.transcript.messages) - NEWEST_MESSAGES
        for entry in self.transcript.entries:
            if floor <= self.budget.target * (1 - LEAST_ROOM) or entry.at.message >= newest:
                break
            if entry.block.kind is Kind.MEDIA and entry.is_users and entry.step and entry not in self.layout.marked:
                self.layout.marked[entry] = "media"
                floor -= entry.block.tokens - self.layout.least(entry)
        return floor

    def _foldable_cost(self, least_index: int) -> int:
        """The least that the steps which may fold can take: an index, or themselves."""
        held, cost = self.layout.pins.steps(), 0
        for step in reversed(self.transcript.steps):
            if step.number not in held and (cost := cost + self.layout.gain(step)) >= least_index:
                return least_index
        return cost

    def _fold(self, room: float, least_index: int) -> int:
        """Choose the steps that fold, and return what the other old steps take at least."""
        held = self.layout.pins.steps()
        old = [step for step in self.transcript.steps if step.number not in held]
        cost = unfolded_cost = unfolded = 0
        for count, step in enumerate(reversed(old), 1):
            cost += self.layout.gain(step)
            if cost > max(room * EXCERPTS_SUFFICE, least_index):
                self.layout.folded = {step.number for step in old[: len(old) - unfolded]}
                self._stops["excerpts"] = "the old steps would crowd out the lines that matter"
                return unfolded_cost
            if cost <= min(room * UNFOLDED, room - least_index):
                unfolded_cost, unfolded = cost, count
        return cost

    def _fill(self, least: int, aim: float, room: float, verdicts: Mapping[PlacedBlock, float]) -> Relief:
        transcript, layout = self.transcript, self.layout
        folded = [step for step in transcript.steps if step.number in layout.folded]
        index = Index(transcript, folded, layout.stale | layout.marked.keys(), self.options, room * INDEX_SHARE)
        standing = [entry for step in transcript.steps if step.number not in layout.folded for entry in step.entries]
        users = sum(map(layout.least_folded, folded))
        left = aim - least - (sum(fold.tokens_after for fold in index.folds()) - users)

        old = [e for e in work_since(transcript, self.horizon) if e.step in layout.folded and e not in layout.marked]
        transcript.read_all(old)
        quotable = [index.source(entry) for entry in old]
        in_place = {entry: excerpts.in_place(transcript, entry) for entry in standing if layout.is_excerpted(entry)}
        whole = [e for e in standing if e.block.kind in WORK and e not in in_place and e not in layout.marked]
        sources = sorted([*quotable, *in_place.values()], key=lambda source: source.entry.at)
        if left > 0:
            self.ranking = fill(transcript, self.horizon, sources, whole, left, verdicts)

        cuts = [layout.stub(entry) for entry in standing if entry in layout.marked]
        for entry, source in in_place.items():
            cuts.append(excerpts.excerpted(transcript, source, layout.released.get(entry, "excerpt"), self.options))
        stop = "reached the target" if aim <= self.budget.target else "what is left is pinned, or the user's own"
        self._stops["chapters" if folded else "excerpts"] = stop
        return self._relief([cut for cut in cuts if cut], index.folds(quotable), index)

    def _relief(self, cuts: list[Cut], folds: list[Fold], index: Index | None) -> Relief:
        cuts = sorted((c for c in cuts if c.tokens_after < c.tokens_before or c.reason == "media"), key=lambda c: c.at)
        saved = dict.fromkeys(self._stops, 0)
        for cut in cuts:
            rung = "facts" if cut.reason in markers.FACTS else _RUNGS.get(cut.reason, "excerpts")
            saved[rung] = saved.get(rung, 0) + cut.tokens_before - cut.tokens_after
        if folds:
            saved["chapters"] += sum(fold.tokens_before - fold.tokens_after for fold in folds)
        tokens = self.transcript.tokens - sum(saved.values())
        if self._warnings or tokens > self.budget.limit:
            saved.setdefault("last resort", 0)
            fits = tokens <= self.budget.limit
            self._stops["last resort"] = "the request fits" if fits else "nothing else may be cut"
        steps = tuple(Rung(name, size, self._stops.get(name, "no more had to go")) for name, size in saved.items())
        places = {cut.at for cut in cuts}
        originals = [excerpts.original(entry, self.options) for entry in self.transcript.entries if entry.at in places]
        unique = {original.id: original for original in originals + (index.originals() if index else [])}
        plan = Plan(tuple(cuts), tuple(folds), len(self.transcript.messages))
        return Relief(plan, tuple(unique.values()), tokens, steps, tuple(self._warnings))


_RUNGS = {"media": "media", last_resort.REASON: "last resort"}

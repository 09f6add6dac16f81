"""Sharing out the room of folded steps: first the changed files, then the questions that were answered, then carriers.

What is left goes to the lines that the ranking picks.
"""

from collections.abc import Mapping

from reefline_rules.analysis.transcript import PlacedBlock, Step
from reefline_rules.conversation import Kind
from reefline_rules.ladder.carriers import Offer, offer_of
from reefline_rules.ladder.layout import Layout
from reefline_rules.plan import Fold
from reefline_rules.ranking.sources import Source
from reefline_rules.render import markers
from reefline_rules.render.folds import SHORT_OUTPUT, FoldWriter, Segment
from reefline_rules.render.gists import GAP_TOKENS, Gist
from reefline_rules.render.index import Index

# Shares of the room. Gists get the least where there is much else to keep, and the most in a plain chat.
INDEX_SHARE = 0.08
_GISTS_LEAST, _GISTS_MOST = 0.12, 0.85
_CARRIERS = 0.2
_LARGEST_CARRIER = 0.35
# Tokens.
_LEAST_GIST = 28
_ENTRY = 70  # an index with one entry and nothing quoted
_CHEAP_TURN = 200  # a call that a person answered stays whole up to this
_OWN_INDEX = 6000  # of steps before a client's notice, from which they are worth an index of their own
_MISLEADING = 60  # a handicap for a carrier whose result the model might look for


class Folding:
    def __init__(self, layout: Layout, steps: list[Step], room: float, slack: float, horizon: int) -> None:
        """`room` is for all that stands in for these steps, beyond what must stay. `slack` more would still fit."""
        self._layout, self._horizon, transcript = layout, horizon, layout.transcript
        self._tied = {number for tie in layout.pins.ties for number in tie}
        self.index = Index(transcript, steps, layout.options, room * INDEX_SHARE)
        self.segments = self._segments(steps, max(1, int(room * _CARRIERS / (2 * _ENTRY))))
        if steps:
            room -= transcript.cost(markers.index_opens(layout.options))
            room -= self.index.name_changed_files(room - _ENTRY)
            room -= self._choose_gists(room, sum(step.tokens for step in steps))
            self._choose_carriers(room, slack / 2)
        self._writer = FoldWriter(transcript, self.index, layout.options, layout.marked)
        self._settled = [self._writer.fold(each) for each in self.segments if each.steps[-1].number < horizon]
        """Nothing is quoted from before the horizon, so those folds are written once."""

    def sources(self) -> list[Source]:
        """The folded text that has a place to be quoted in."""
        layout, transcript = self._layout, self._layout.transcript
        in_index, attached, said = list[PlacedBlock](), list[PlacedBlock](), dict[PlacedBlock, Gist]()
        for segment in self.segments[len(self._settled) :]:
            gist, host, own = segment.gist, segment.host, segment.attached()
            attached += filter(layout.is_quotable, own)
            said.update({entry: gist for entry in gist.prose if not gist.is_whole(entry)} if gist else {})
            elsewhere = {*own, *(gist.prose if gist else ()), *segment.staying, *self._whole_in(segment)}
            in_index += [
                entry
                for step in (segment.steps if host else ())
                for entry in (step.entries if step.number >= self._horizon else ())
                if layout.is_quotable(entry) and entry not in elsewhere
                if host and (host.is_native or not entry.is_native)
            ]
        transcript.read_all([*in_index, *attached, *said])
        return [
            *map(self.index.source, in_index),
            *(Source(e, transcript.read(e), transcript.unit(e), SHORT_OUTPUT, gap=GAP_TOKENS) for e in attached),
            *(gist.source(transcript, entry) for entry, gist in said.items()),
        ]

    def whole(self) -> list[PlacedBlock]:
        """The calls and prose that are sent as they came."""
        return [entry for segment in self.segments for entry in self._whole_in(segment)]

    def folds(self, sources: Mapping[PlacedBlock, Source]) -> list[Fold]:
        writer = self._writer.going_on(sources)
        return [*self._settled, *map(writer.fold, self.segments[len(self._settled) :])]

    def _whole_in(self, segment: Segment) -> list[PlacedBlock]:
        carrier = self._layout.transcript.steps[segment.host.step].entries if segment.host else ()
        said = list(filter(segment.gist.is_whole, segment.gist.prose)) if segment.gist else []
        return [*said, *(entry for entry in carrier if entry.block.kind in (Kind.CALL, Kind.PROSE))]

    def _segments(self, steps: list[Step], most_breaks: int) -> list[Segment]:
        """A person's turn always ends a segment. Notices, and words in results, end only so many."""
        own_index = max(_OWN_INDEX, sum(step.tokens for step in steps) / most_breaks)
        in_results = sorted({entry.step for entry in self._layout.words if entry.is_native})[-most_breaks:]
        layout, segments, is_open, size = self._layout, list[Segment](), False, 0
        for step in steps:
            if not is_open or segments[-1].steps[-1].end != step.start:
                segments.append(Segment())
                size = 0
            segment, staying, size = segments[-1], layout.staying(step), size + step.tokens
            segment.steps.append(step)
            if is_open := not step.special:
                continue
            words = [entry for entry in step.special if entry in layout.words and entry.is_native]
            segment.staying += staying
            segment.words += words
            if staying and layout.is_answered(step, staying):
                segment.gist = Gist.of(step)
            is_spoken = any(entry.info.human_text for entry in staying)
            is_spoken = is_spoken or (bool(words) and step.number in in_results and self._is_cheap(step))
            is_open = not (segment.gist or is_spoken or (staying and size >= own_index))
        return segments

    def _choose_gists(self, room: float, folded_tokens: int) -> float:
        """Newer turns get more, and so do those with a short answer. What one leaves goes to the others."""
        gists = [segment.gist for segment in self.segments if segment.gist and segment.gist.step.human]
        total = sum(gist.tokens for gist in gists)
        share = _GISTS_MOST * total / max(folded_tokens - sum(gist.answer_tokens for gist in gists), 1)
        left = given = max(room, 0) * max(_GISTS_LEAST, share)
        weights = {
            gist: (1 + 3 * number / len(gists)) * (2 if gist.has_short_answer else 1)
            for number, gist in enumerate(gists, 1)
        }
        weight, partial = sum(weights.values()), []
        for gist in sorted(gists, key=lambda gist: gist.tokens / weights[gist]):
            if gist.tokens <= left * weights[gist] / weight:
                left, weight = left - gist.choose(gist.tokens), weight - weights[gist]
            else:
                partial.append(gist)
        for gist in sorted(partial, key=lambda gist: -weights[gist]):
            if left > _LEAST_GIST / 4:
                left -= gist.choose(min(left, max(_LEAST_GIST, left * weights[gist] / weight)))
            weight -= weights[gist]
        return given - left

    def _choose_carriers(self, room: float, slack: float) -> None:
        """Segments with much recent work come first, and before them those that have no gist to mark the cut in."""
        offers = {segment: offer for segment in self.segments if (offer := self._cheapest(segment))}
        newest = len(self._layout.transcript.steps)

        def worth(segment: Segment) -> float:
            recent = sum(step.tokens for step in segment.steps if step.number >= self._horizon)
            recent -= (segment.gist.tokens if segment.gist else 0) + sum(e.block.tokens for e in segment.staying)
            age = newest - segment.steps[-1].number
            return recent / (offers[segment].cost + _ENTRY) / (20 + age)

        left, is_first = room * _CARRIERS, True
        for segment in sorted(offers, key=lambda segment: (bool(segment.gist), not segment.words, -worth(segment))):
            cost, host, _ = offers[segment]
            affordable = cost + _ENTRY <= left or (is_first and cost <= room * _LARGEST_CARRIER)
            if not segment.gist and cost <= min(_CHEAP_TURN, max(slack, _ENTRY / 2)):
                affordable, slack = True, slack - cost
            if affordable and (segment.words or not segment.gist or worth(segment) > 0):
                left, is_first = left - cost - _ENTRY * bool(segment.gist), is_first and not worth(segment)
                self._carry(segment, host)
        self._house_words(offers)

    def _house_words(self, offers: Mapping[Segment, Offer]) -> None:
        """Words from results stay in a tool's role. Those with no carrier of their own go to the next, or the last."""
        if not (homeless := [s for s in self.segments if s.words and not (s.host and s.host.is_native)]):
            return
        native = {segment: offer for segment, offer in offers.items() if offer.host.is_native}
        if native and not any(segment.host for segment in native):
            cheapest = min(native, key=lambda segment: native[segment].cost)
            self._carry(cheapest, native[cheapest].host)
        homes = [segment for segment in native if segment.host]
        for segment in (each for each in homeless if each not in homes and homes):
            home = next((each for each in homes if each.steps[0].number > segment.steps[0].number), homes[-1])
            home.guests += segment.words

    def _carry(self, segment: Segment, host: PlacedBlock) -> None:
        segment.host = host
        if host.step == segment.steps[-1].number:
            segment.gist = None

    def _cheapest(self, segment: Segment) -> Offer | None:
        """The host that costs least, with that cost. A call that a person answered is best, as it has to stay."""
        last = segment.steps[-1]
        is_spoken = segment.gist is not None or any(entry.step == last.number for entry in segment.words)
        if is_spoken and (offer := self._offer(last)) and offer.cost <= _CHEAP_TURN and offer.host.is_native:
            return offer
        # An index that came before a notice would make that notice read as newer than all the steps in it.
        after = max((entry.step for entry in segment.staying if entry.step < last.number), default=0)
        answered = last.number if is_spoken else None

        def rank(offer: Offer) -> tuple[bool, bool, int]:
            cost, host, misleading = offer
            return not host.is_native, host.step <= after, cost + _MISLEADING * (misleading + (host.step == answered))

        return min(filter(None, map(self._offer, segment.steps)), key=rank, default=None)

    def _is_cheap(self, step: Step) -> bool:
        return bool((offer := self._offer(step)) and offer.cost <= _CHEAP_TURN)

    def _offer(self, step: Step) -> Offer | None:
        return None if step.number in self._tied else offer_of(step)

"""A brief from which a new conversation can go on. It has all that a person wrote, and output only inside fences."""

from reefline_rules.analysis.transcript import PlacedBlock, Step, Transcript
from reefline_rules.conversation import Kind
from reefline_rules.ladder.facts import find_facts
from reefline_rules.ladder.filling import HORIZON, fill, work_since
from reefline_rules.ladder.pins import sort_words
from reefline_rules.plan import Brief, Options
from reefline_rules.ranking.sources import Source
from reefline_rules.render import chapters, excerpts, markers
from reefline_rules.render.gists import Gist
from reefline_rules.render.index import Index
from reefline_rules.render.writing import Writing

_CHANGED_SHARE, _GIST_SHARE, _ENTRY_SHARE, _SAFETY = 0.5, 0.2, 0.25, 0.95
_LEAST_GIST = 40  # tokens
_WORDS_LIMIT = 64_000  # tokens: the window by which words inside output are bounded


def brief(transcript: Transcript, options: Options, tokens: int) -> Brief:
    said = [entry for entry in transcript.entries if entry.info.human_text and entry.is_users]
    opening = [entry for entry in said if entry.step == said[0].step]
    request = [entry for entry in said if entry.step == said[-1].step]
    writer = _IndexWriter(transcript, options, tokens, {*opening, *request})
    horizon = max(1, transcript.horizon(HORIZON * tokens))
    settled = find_facts(transcript, horizon).keys() | {entry for gist in writer.gists for entry in gist.spans}
    work = [entry for entry in work_since(transcript, horizon) if entry.is_output or not entry.part.holds]
    sources = [writer.index.source(entry) for entry in work if entry not in settled and not entry.block.sealed]
    used = writer.write([]).tokens(transcript) - writer.words_tokens
    fill(transcript, horizon, sources, (), max(0, tokens * _SAFETY - used), {})
    return Brief(_joined(opening), writer.write(sources).text, _joined(request), tuple(writer.index.originals()))


class _IndexWriter:
    def __init__(self, transcript: Transcript, options: Options, tokens: int, elsewhere: set[PlacedBlock]) -> None:
        """`elsewhere` holds the person's words that the brief gives outside the index."""
        self._transcript, self._tokens, self._elsewhere = transcript, tokens, elsewhere
        steps = transcript.steps[1:]
        self.index = Index(transcript, steps, options, tokens * _ENTRY_SHARE)
        self.index.name_changed_files(tokens * _CHANGED_SHARE)
        self._words, _ = sort_words(transcript.entries, max(_WORDS_LIMIT, tokens))
        said = [e for e in transcript.entries if e.info.human_text and e.is_users and e not in elsewhere]
        self.words_tokens = sum(entry.block.tokens for entry in (*self._words, *said))
        self._runs: list[list[Step]] = []
        for step in steps:
            self._runs += [[]] if not self._runs or self._runs[-1][-1].human else []
            self._runs[-1].append(step)
        self._detailed = max(1, int(tokens * _ENTRY_SHARE / 90))
        self.gists = [Gist.of(run[-1]) for run in self._runs if run[-1].human]
        left = tokens * _GIST_SHARE
        for number, gist in reversed(list(enumerate(self.gists, 1))):
            left -= gist.choose(min(left, max(_LEAST_GIST, 2 * left / number))) if left >= _LEAST_GIST else 0

    def write(self, sources: list[Source]) -> Writing:
        by_entry, gists = {source.entry: source for source in sources}, {gist.step: gist for gist in self.gists}
        parts = [Writing(markers.brief_opens(self._tokens))]
        for number, run in enumerate(self._runs):
            entries = [entry for step in run for entry in step.entries]
            is_quoted = any(e in self._words or ((s := by_entry.get(e)) and (s.kept or s.listed)) for e in entries)
            if is_quoted or len(self._runs) - number <= self._detailed:
                parts += self.index.entries(run, by_entry, self._words)
            else:
                changed = self.index.changed(run)
                heading = f"## {chapters.span(run)} ({', '.join(self.index.ids(run))})"
                is_new = not number or self.index.ids(run) != self.index.ids(self._runs[number - 1])[-1:]
                parts += [Writing(f"{heading}\nChanged: {changed}" if changed else heading)] * bool(changed or is_new)
            if (gist := gists.get(run[-1])) and gist.spans:
                parts.append(Writing(f"Step {gist.step.number}, you said:\n").add(excerpts.fenced(gist.write({}))))
            for entry in (e for e in run[-1].entries if e.info.human_text and e.is_users):
                if entry not in self._elsewhere:
                    parts.append(Writing("\nThe user then wrote:\n").quote_span(entry).end_line().say("\n"))
                elif entry.block.kind is Kind.USER:
                    parts.append(Writing(f"\nThe user then wrote {_which(entry, self._elsewhere)}.\n\n"))
        return Writing.of_lines(parts)


def _which(entry: PlacedBlock, elsewhere: set[PlacedBlock]) -> str:
    return "the first request" if entry.step == min(each.step for each in elsewhere) else "the open request"


def _joined(entries: list[PlacedBlock]) -> str:
    return "\n\n".join(entry.block.text for entry in entries)

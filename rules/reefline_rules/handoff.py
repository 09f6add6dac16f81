"""A brief from which a new conversation can go on."""

from reefline_rules.analysis.transcript import PlacedBlock, Transcript
from reefline_rules.conversation import Kind
from reefline_rules.ladder.facts import find_facts
from reefline_rules.ladder.filling import HORIZON, fill, work_since
from reefline_rules.plan import Brief, Options
from reefline_rules.render.index import Index

_USER_SHARE, _ENTRY_SHARE, _SAFETY = 0.35, 0.25, 0.95


def brief(transcript: Transcript, options: Options, tokens: int) -> Brief:
    said = [entry for entry in transcript.entries if entry.info.human_text]
    opening = [entry for entry in said if entry.step == said[0].step]
    request = [entry for entry in said if entry.step == said[-1].step]
    between = [entry for entry in said if said[0].step < entry.step < said[-1].step]
    quoted: dict[PlacedBlock, str] = {}
    room = tokens * _USER_SHARE
    for entry in reversed(between):
        if (room := room - entry.block.tokens - transcript.cost(_said(""))) < 0:
            break
        quoted[entry] = _said(entry.block.text)

    gone = {
        entry for entry in transcript.entries if entry.is_users and entry.block.kind is not Kind.MEDIA
    } - quoted.keys()
    gone |= {entry for entry in transcript.entries if entry.block.kind is Kind.MEDIA and not entry.is_users}
    index = Index(transcript, transcript.steps[1:], gone, options, tokens * _ENTRY_SHARE)
    cap = f"[This index is capped at about {tokens:,} tokens; its chapters hold everything"
    cap += f", including {len(between) - len(quoted)} more of the user's messages.]" if between[len(quoted) :] else ".]"
    horizon = max(1, transcript.horizon(HORIZON * tokens))
    facts = find_facts(transcript, horizon)
    sources = [index.source(entry) for entry in work_since(transcript, horizon) if entry not in facts]
    used = (
        transcript.cost(cap)
        + sum(transcript.cost(fold.note) for fold in index.folds())
        + tokens * _USER_SHARE
        - max(room, 0)
    )
    fill(transcript, horizon, sources, (), tokens * _SAFETY - used, {})

    texts = {entry.at: text for entry, text in quoted.items()}
    parts = [part for fold in index.folds(sources) for part in (fold.note, *map(texts.get, fold.keep)) if part]
    return Brief(_joined(opening), "\n\n".join([*parts, cap]), _joined(request), tuple(index.originals()))


def _said(text: str) -> str:
    return f"The user then wrote:\n{text}"


def _joined(entries: list[PlacedBlock]) -> str:
    return "\n\n".join(entry.block.text for entry in entries)

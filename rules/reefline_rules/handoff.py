"""A brief from which a new conversation can go on."""

from reefline_rules.analysis.transcript import Entry, History
from reefline_rules.conversation import Kind
from reefline_rules.ladder.facts import find_facts
from reefline_rules.ladder.filling import HORIZON, fill, work_since
from reefline_rules.plan import Brief, Options
from reefline_rules.render.index import Index

_USER_SHARE, _ENTRY_SHARE, _SAFETY = 0.35, 0.25, 0.95


def brief(history: History, options: Options, tokens: int) -> Brief:
    said = [entry for entry in history.entries if entry.gist.words]
    opening = [entry for entry in said if entry.step == said[0].step]
    request = [entry for entry in said if entry.step == said[-1].step]
    between = [entry for entry in said if said[0].step < entry.step < said[-1].step]
    quoted: dict[Entry, str] = {}
    room = tokens * _USER_SHARE
    for entry in reversed(between):
        if (room := room - entry.block.tokens - history.cost(_said(""))) < 0:
            break
        quoted[entry] = _said(entry.block.text)

    gone = {entry for entry in history.entries if entry.is_users and entry.block.kind is not Kind.MEDIA} - quoted.keys()
    gone |= {entry for entry in history.entries if entry.block.kind is Kind.MEDIA and not entry.is_users}
    index = Index(history, history.steps[1:], gone, options, tokens * _ENTRY_SHARE)
    cap = f"[This index is capped at about {tokens:,} tokens; its chapters hold everything"
    cap += f", including {len(between) - len(quoted)} more of the user's messages.]" if between[len(quoted) :] else ".]"
    horizon = max(1, history.horizon(HORIZON * tokens))
    facts = find_facts(history, horizon)
    sources = [index.source(entry) for entry in work_since(history, horizon) if entry not in facts]
    used = (
        history.cost(cap) + sum(history.cost(fold.note) for fold in index.folds()) + tokens * _USER_SHARE - max(room, 0)
    )
    fill(history, horizon, sources, (), tokens * _SAFETY - used, {})

    texts = {entry.at: text for entry, text in quoted.items()}
    parts = [part for fold in index.folds(sources) for part in (fold.note, *map(texts.get, fold.keep)) if part]
    return Brief(_joined(opening), "\n\n".join([*parts, cap]), _joined(request), tuple(index.originals()))


def _said(text: str) -> str:
    return f"The user then wrote:\n{text}"


def _joined(entries: list[Entry]) -> str:
    return "\n\n".join(entry.block.text for entry in entries)

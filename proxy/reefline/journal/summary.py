"""Some requests in total, priced against what would have happened without Reefline.

`report`, the dashboard and the demo all show these figures, in these words.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from reefline._util.figures import counted, dollars
from reefline.journal.prices import price
from reefline.store.rollups import Conversation, Line

NANO = 10**9  # tallies hold whole numbers, so money goes in as billionths of a dollar

Against = Literal["compaction", "window", "mixed"]
_AGAINST: dict[Against, str] = {
    "compaction": "the client's own compaction",
    "window": "a full window",
    "mixed": "the client's own compaction where it has one, and a full window elsewhere",
}
_REAL = "the real bill"

# A shadow request was sent as it came. These counters then stand for another, or for nothing.
_IN_SHADOW = {"tokens_out": "tokens_in", "bytes_out": "bytes_in", "usd:with": "usd:without"}
_IN_SHADOW |= {"outcome:relieved": "", "outcome:planned": "", "compactions": "", "beyond_window": "", "usd:broken": ""}
_PLAIN = ("conversations", "requests", "served", "errors", "input", "cached", "priced", "client_compacts")
_FIGURES = {name: name for name in (*_PLAIN, "tokens_in", "bytes_in", "usd:without")} | _IN_SHADOW


class Verdict(Struct):
    """The answer on money in words, such as "$1.20 less (14%)", "than the client's own compaction"."""

    money: str
    against: str
    gains: str

    def __str__(self) -> str:
        return f"{self.money} {self.against}. {self.gains}".rstrip()


class Summary(Struct, kw_only=True):
    """Money is an estimate in US dollars, and None where nothing could be priced."""

    name: str
    conversations: int
    requests: int
    reliefs: int
    refusals: int
    errors: int
    tokens_received: int
    tokens_saved: int
    bytes_received: int
    bytes_saved: int
    baseline: Against
    cost: float | None
    cost_without: float | None
    cache_broken: float | None
    money_saved: float | None  # net of `cache_broken`; it may be negative
    compactions_avoided: int
    refusals_avoided: int
    verdict: Verdict
    cost_per_request: float | None
    cached_share: float | None
    error_share: float | None
    shadow: "Summary | None" = None  # what would have been, for those of the requests that ran in shadow mode
    agent: str = ""  # from here on, only for a conversation
    project: str = ""
    session: str = ""
    model: str = ""
    started: float | None = None


def priced(line: Line, moment: float) -> Line:
    """Add a line's bills to it in dollars, at the prices of that day."""
    if metered := line.tally.get("metered"):
        if amounts := price(line.tally, line.source.route, line.source.model, moment):
            line.tally |= {f"usd:{account}": round(amount * NANO) for account, amount in amounts.items()}
            line.tally["priced"] = metered
        else:
            line.tally[f"unpriced:{line.source.model}"] = metered
    return line


def ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def of_conversation(conversation: Conversation) -> Summary:
    summary = summarise(conversation.id, [priced(line, conversation.last) for line in conversation.lines])
    summary.agent, summary.project, summary.session = conversation.agent, conversation.project, conversation.session
    summary.model, summary.started = conversation.model, conversation.first
    return summary


def summarise(name: str, lines: Sequence[Line], would_have: bool = False) -> Summary:
    """Shadow requests were billed as they came and saved nothing, except in the summary of what they `would_have`."""
    tally: defaultdict[str, int] = defaultdict(int)
    for line in lines:
        shadow = line.source.shadow
        for figure, in_shadow in _FIGURES.items():
            tally[figure] += line.tally.get(in_shadow if shadow and not would_have else figure, 0)
        tally["refusals"] += line.tally.get("shadow_refused" if shadow else "outcome:refused", 0)

    def amount(nanos: float) -> float | None:
        return nanos / NANO if tally["priced"] else None

    compacting = tally["client_compacts"]
    baseline: Against = "window" if not compacting else "compaction" if compacting == tally["served"] else "mixed"
    shadows = [line for line in lines if line.source.shadow and not would_have]
    verdict = _verdict(tally, _REAL if would_have else _AGAINST[baseline], would_have)
    if 0 < len(shadows) < len(lines):  # shadow requests have a verdict of their own, and must not dilute this one
        verdict = summarise(name, [line for line in lines if not line.source.shadow]).verdict
    return Summary(
        name=name,
        conversations=tally["conversations"],
        requests=tally["requests"],
        reliefs=tally["outcome:relieved"],
        refusals=tally["refusals"],
        errors=tally["errors"],
        tokens_received=tally["tokens_in"],
        tokens_saved=tally["tokens_in"] - tally["tokens_out"],
        bytes_received=tally["bytes_in"],
        bytes_saved=tally["bytes_in"] - tally["bytes_out"],
        baseline=baseline,
        cost=amount(tally["usd:with"]),
        cost_without=amount(tally["usd:without"]),
        cache_broken=amount(tally["usd:broken"]),
        money_saved=amount(tally["usd:without"] - tally["usd:with"]),
        compactions_avoided=tally["compactions"],
        refusals_avoided=tally["beyond_window"],
        verdict=verdict,
        cost_per_request=amount(tally["usd:with"] / max(tally["priced"], 1)),
        cached_share=ratio(tally["cached"], tally["input"]),
        error_share=ratio(tally["errors"], tally["requests"]),
        shadow=summarise("shadow", shadows, would_have=True) if shadows else None,
    )


def _verdict(tally: dict[str, int], baseline: str, would_have: bool) -> Verdict:
    avoided = {"compaction": tally["compactions"], "refusal": tally["beyond_window"]}
    gains = " and ".join(counted(count, noun) for noun, count in avoided.items() if count)
    gains = gains and f"{gains} {'would have been ' * would_have}avoided."
    without, saved = tally["usd:without"], tally["usd:without"] - tally["usd:with"]
    if not tally["served"]:
        return Verdict("No cost", "since no request was answered", gains)
    if not tally["priced"]:
        return Verdict("No price", "for these requests", gains)
    if not saved:
        return Verdict("The same cost", "as without Reefline", gains)
    share = f" ({abs(saved) / without:.0%})" if without else ""
    money = f"{dollars(abs(saved) / NANO)} {'less' if saved > 0 else 'more'}{share}"
    return Verdict(f"Would cost {money}" if would_have else money, f"than {baseline}", gains)

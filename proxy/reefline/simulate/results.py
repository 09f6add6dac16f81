"""What a simulation found."""

import time
from bisect import bisect_left
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import asdict

from reefline.journal.prices import price
from reefline.simulate.losses import Use
from reefline.store.counters import BANDS, Bill


class Figures(Struct):
    """The totals of one way to send the same requests."""

    requests: int = 0
    over_window: int = 0
    """With no proxy these are billed as if they had fitted. With it they were refused, and are not."""
    largest_request: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    """Dollars at today's list prices, for the requests whose model has one."""
    unpriced: int = 0
    reliefs: int = 0
    compactions: int = 0
    """Each is one more request to the model, which the tokens and the cost include."""
    failures: int = 0
    lost_names: int = 0
    lost_lines: int = 0
    turns_with_losses: int = 0
    judge_answers: int = 0

    def lose(self, lost: Sequence[Use]) -> None:
        """Count what one answer used and could not have seen."""
        self.lost_names += sum(use.is_name for use in lost)
        self.lost_lines += sum(not use.is_name for use in lost)
        self.turns_with_losses += bool(lost)

    def charge(self, model: str, bill: Bill) -> None:
        tokens = bill.fresh + bill.cached + bill.written
        self.largest_request = max(self.largest_request, tokens)
        self.input_tokens += tokens
        self.cached_tokens += bill.cached
        self.output_tokens += bill.output
        band = bisect_left(BANDS, tokens)
        tally = {f"with:{band}:{kind}": count for kind, count in bill._asdict().items()}
        if dollars := price(tally, "", model, time.time()):
            self.cost = (self.cost or 0) + dollars["with"]
        else:
            self.unpriced += 1


class Result(Struct, kw_only=True):
    name: str
    kind: str = ""
    windows: dict[str, int | None] = {}
    """By model."""
    no_proxy: Figures
    compaction: Figures
    """With no proxy, and a model of the client's own compaction."""
    reefline: Figures
    with_judge: Figures | None = None
    notes: list[str] = []


def total(results: Sequence[Result]) -> Result:
    judged = [result.with_judge for result in results if result.with_judge]
    return Result(
        name="Total",
        no_proxy=_sum([result.no_proxy for result in results]),
        compaction=_sum([result.compaction for result in results]),
        reefline=_sum([result.reefline for result in results]),
        with_judge=_sum(judged) if judged else None,
    )


def _sum(parts: Sequence[Figures]) -> Figures:
    figures = Figures()
    for part in parts:
        for name, value in asdict(part).items():
            if value is not None:
                so_far = getattr(figures, name) or 0
                setattr(figures, name, max(so_far, value) if name == "largest_request" else so_far + value)
    return figures

"""A simulation of what a judge can do to losses: none, a random one, and one that knows the future. No model runs.

python -m bench.judge_effect FOLDER
"""

import argparse
import random
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from bench import fit_corpus
from bench.fit_corpus import Sample
from bench.fit_labels import next_uses, shown_and_known
from bench.rig import show
from reefline_rules.analysis.blocks import BlockCache
from reefline_rules.analysis.transcript import Transcript
from reefline_rules.conversation import Message
from reefline_rules.hindsight import count_losses
from reefline_rules.plan import Budget, Options
from reefline_rules.planner import Planner
from reefline_rules.view import apply

TRIGGER, BUDGET = 48_000, Budget(target=33_000, limit=60_000)
USED_LINES = 3  # a result counts as used if the model goes on to quote this many of its lines
PLANNER, ANALYST = Planner(), BlockCache(100_000_000)
Judge = Callable[[bool], float]
"""From whether a result will really be used, to the chance of keep."""


def verdicts(transcript: Sample, depth: int, judge: Judge) -> dict[str, float]:
    whole, past = Transcript(transcript.messages, ANALYST), Transcript(transcript.messages[:depth], ANALYST)
    uses = next_uses(whole, len(past.steps), *shown_and_known(past)).keys()
    used = {entry.at for entry in past.results if len(uses & past.read(entry).lines) >= USED_LINES}
    return {each.key: judge(each.at in used) for each in PLANNER.candidates(past.messages, Options())}


def size(messages: list[Message]) -> int:
    return sum(block.tokens for message in messages for block in message.blocks)


def play(transcript: Sample, judge: Judge | None) -> Counter[str]:
    totals, shortened, depth = Counter[str](), list[Message](), 0
    for start, end in transcript.answers():
        history = transcript.messages[:start]
        sent = shortened + history[depth:]
        if (before := size(sent)) > TRIGGER:
            relief = PLANNER.relieve(history, BUDGET, Options(), verdicts(transcript, start, judge) if judge else {})
            if before > BUDGET.limit or relief.tokens <= 0.75 * before:
                sent = shortened = apply(history, relief.plan)
                depth = start
        lost = sum(count_losses(history, sent, transcript.messages[start:end]))
        totals.update(losses=lost, turns=bool(lost))
    return totals


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="transcripts, as Chat Completions bodies")
    transcripts = fit_corpus.load(parser.parse_args().folder)
    judges: dict[str, Judge | None] = {"none": None, "knows the future": float, "always wrong": lambda used: 1 - used}
    for seed in range(5):
        judges[f"random and certain, seed {seed}"] = lambda _, dice=random.Random(seed): dice.choice((0, 1))  # noqa: B008
    results = {name: sum((play(each, judge) for each in transcripts), Counter()) for name, judge in judges.items()}
    rows = [[name, r["losses"], r["losses"] / results["none"]["losses"], r["turns"]] for name, r in results.items()]
    show("Simulated judges", [["judge", "lost names and lines", "over no judge's", "turns with a loss"], *rows])


if __name__ == "__main__":
    main()

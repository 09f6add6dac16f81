"""What a judge does to losses, by simulation: python -m bench.judge_effect FOLDER [--window N] [--prefer cost|context]

The transcripts go through the pipeline that serves, as in `reefline simulate`, in one shuffled order. Each judge starts
with no record. No model runs: a judge looks up how the transcript goes on, and tells the truth a set share of the time.
"""

import argparse
import asyncio
import json
import logging
import random
from collections import Counter
from contextlib import AsyncExitStack
from pathlib import Path
from unittest.mock import patch

import zstandard

from bench.rig import show
from reefline.judge import Judge, advisor
from reefline.judge.notebook import Notebook
from reefline.judge.systemone.client import Client
from reefline.settings.model import Settings
from reefline.simulate.requests import Requests
from reefline.simulate.simulation import Simulation
from reefline.simulate.steps import Source
from reefline.wire.messages import MessageCache, total
from reefline.wire.tokens import load_o200k
from reefline_rules.conversation import Role
from reefline_rules.judging import marks_written

WARM_UP = 3  # transcripts, of those that outgrow the window
JUDGES = {"knows the future": 1.0, "right 3 times in 4": 0.75, "random": 0.5, "always wrong": 0.0}


class Future:
    """Takes the place of the model behind the judge's client."""

    def __init__(self, messages):
        self.sizes = [sum(block.tokens for block in message.blocks) for message in messages]
        self.written = {n: marks_written(message) for n, message in enumerate(messages) if message.role is Role.MODEL}
        self.truth = {}

    def note(self, verdicts):
        """These were opened together, so they are about the same stretch of the transcript."""
        if verdicts:
            marks, size = set(), sum(self.sizes[: verdicts[0].depth])
            for number in range(verdicts[0].depth, len(self.sizes)):
                marks |= self.written.get(number, set())
                if (size := size + self.sizes[number]) >= verdicts[0].until and number in self.written:
                    break
            self.truth |= {verdict.key: not marks.isdisjoint(verdict.marks) for verdict in verdicts}
        return verdicts

    async def play(self, simulation, judge, right, dice):
        async def rank(_, question):
            return float(self.truth[question.key] == (dice.random() < right))

        opened = Notebook.open
        with patch.object(Client, "rank", rank), patch.object(Notebook, "open", lambda *a: self.note(opened(*a))):
            return await simulation.with_proxy(judge)


async def ready(client):
    client.latency_ms = 0


async def load(path, tokenizer):
    with zstandard.open(path, "rb") if path.suffix == ".zst" else path.open("rb") as file:
        body = json.load(file)
    system = [{"role": "system", "content": body["system"]}] if body.get("system") else []
    requests, cache = Requests(), MessageCache()
    requests.add_body({"model": "simulated", "max_completion_tokens": 4096, "messages": system + body["messages"]})
    last = requests.steps[-1]
    entries = [cache.message(last.dialect, raw) for raw in (*last.last.history(), *last.answer)]
    size = await total(entries, tokenizer)
    return Source(path.name, "request bodies", requests.steps), [entry.message for entry in entries], size


async def compare(paths, settings, seed, names):
    tokenizer, totals, played = load_o200k(), {name: Counter() for name in ("none", *names)}, 0
    dice = {name: random.Random(seed) for name in names}
    async with AsyncExitStack() as stack:
        stack.enter_context(patch.object(Client, "check", ready))
        judges = {name: Judge(settings, None, quiet=True, rehearsal=True) for name in names}
        for judge in judges.values():
            stack.push_async_callback(judge.close)
            await judge.wait_until_ready()
        for path in paths:
            source, messages, size = await load(path, tokenizer)
            if size <= settings.window:
                continue
            simulation, future = Simulation(source, settings, tokenizer, lambda: None), Future(messages)
            await simulation.measure()
            results = {"none": await simulation.with_proxy(None)}
            for name, judge in judges.items():
                results[name] = await future.play(simulation, judge, JUDGES[name], dice[name])
            played += 1
            for name, figures in results.items():
                lost = figures.lost_names + figures.lost_lines
                totals[name].update(all=lost, all_reliefs=figures.reliefs, failures=figures.failures)
                if played > WARM_UP:
                    totals[name].update(lost=lost, turns=figures.turns_with_losses)
                else:
                    totals[name].update(requests=figures.requests, reliefs=figures.reliefs)
        standings = {name: (await judge.standings())[0] for name, judge in judges.items()}
    return totals, standings, played


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="transcripts, as Chat Completions bodies in .json or .json.zst files")
    parser.add_argument("--window", type=int, default=64_000)
    parser.add_argument("--prefer", choices=("cost", "context"), default="context")
    parser.add_argument("--seed", type=int, default=0, help="for the order of the transcripts and the judges' mistakes")
    parser.add_argument("--judge", action="append", choices=JUDGES, help="only these")
    parser.add_argument("--questions", type=int, help="the most that a judge answers at a time, to model a slow one")
    given = parser.parse_args()
    logging.disable(logging.WARNING)
    advisor.QUESTIONS |= {name: min(most, given.questions or most) for name, most in advisor.QUESTIONS.items()}
    paths = sorted([*given.folder.glob("*.json"), *given.folder.glob("*.json.zst")])
    random.Random(given.seed).shuffle(paths)
    settings = Settings(window=given.window, prefer=given.prefer, judge="http://127.0.0.1:1", judge_deadline=600)
    totals, standings, played = asyncio.run(compare(paths, settings, given.seed, given.judge or list(JUDGES)))
    none = totals["none"]
    if any(each["failures"] for each in totals.values()):
        raise SystemExit("The pipeline failed on some requests, so the figures mean nothing")
    rows = [["judge", "losses", "over none's", "blind turns", "with the warm-up", "weight", "questions a relief"]]
    for name, each in totals.items():
        record = (standings[name].weight, standings[name].verdicts // each["all_reliefs"]) if name in standings else ()
        shares = each["lost"] / none["lost"], each["turns"] / none["turns"], each["all"] / none["all"]
        rows.append([name, each["lost"], *shares, *(record or ("", ""))])
    warm_up = f"{WARM_UP} of {played} transcripts ({none['requests']} requests, {none['reliefs']} reliefs)"
    show(f"Simulated judges, after a warm-up of {warm_up}", rows)


if __name__ == "__main__":
    main()

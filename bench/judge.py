"""Judge questions a second, on a random checkpoint of full size: `python -m bench.judge [--model NAME]`."""

import argparse
import asyncio
import statistics
import tempfile
import time
from importlib import import_module
from pathlib import Path

from reefline._util.redact import redact
from reefline.judge import runtimes
from reefline.judge.question import QUESTION, Evidence
from reefline.settings.model import Settings
from tests.judge.checkpoint import TINY, Shape, build
from tests.judge.scripted import Asking, question

SHAPES = {
    "english": Shape(50_368, 1024, 2624, 28, 16, 2),
    "multilingual": Shape(256_000, 768, 1152, 22, 12, 2),
    "tiny": TINY,
}
USUAL_TOKENS = 256
DEADLINE_S = Settings().judge_deadline


def seconds(work, runs):
    times = []
    for _ in range(runs):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def passes(agent, rows, runs):
    """The checkpoint takes one token a byte, so a row's length can be set exactly. Returns the question's own."""
    questions = {"q": QUESTION}
    bare = agent.system_one("x", questions)["usage"]["input_tokens"] - 1
    print(f"{'tokens':>6} {'batch':>5} {'s/question':>10} {'questions/s':>11} {'in the deadline':>15}")
    for tokens, batch in rows:
        states = ["x" * (tokens - bare)] * batch
        took = seconds(lambda states=states: agent.predict_batch(states, questions, batch_size=len(states)), runs)
        print(f"{tokens:6} {batch:5} {took / batch:10.3f} {batch / took:11.2f} {int(DEADLINE_S / took) * batch:15}")
    return bare


async def consulting(folder, bare):
    """The whole path: child process, HTTP and deadline."""
    parts = {"task": "t", "call": "c", "latest": "a"}
    room = USUAL_TOKENS - bare - len(Evidence(question("", passage="", **parts)).within(1000))
    began, judge = time.perf_counter(), Asking(Settings(judge="laya", judge_model=str(folder)), None)
    try:
        state = await judge.started()
        print(f"{judge.supervisor.source.kind} was {state} after {time.perf_counter() - began:.1f} s")
        answers, _ = await judge.consult([question(str(n), passage="x" * room, **parts) for n in range(64)])
    finally:
        await judge.close()
    print(f"{len(answers)} of 64 questions of {USUAL_TOKENS} tokens were answered within {DEADLINE_S:g} s")


def redaction():
    texts = {
        "code": Path(argparse.__file__).read_text(),
        "near misses": 'token="\\" ://a:b sk- eyJ --api password ' * 9,
    }
    for name, text in texts.items():
        small, large = ((text * (size // len(text) + 1))[:size] for size in (12_000, 1_200_000))
        short, long = seconds(lambda t=small: redact(t), 5), seconds(lambda t=large: redact(t), 1)
        print(f"redacting {name}: 12 KB in {short * 1000:.1f} ms; 100 times as much takes {long / short:.0f} times")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=SHAPES, default="english")
    parser.add_argument("--quick", action="store_true", help="One pass of the usual length only, for slow runtimes")
    arguments = parser.parse_args()
    runtime = runtimes.for_judge("laya")
    with tempfile.TemporaryDirectory() as scratch:
        folder = build(Path(scratch), SHAPES[arguments.model])
        agent = import_module(runtimes.MODULES[runtime]).load(str(folder))
        print(f"{arguments.model} on {runtime}")
        if arguments.quick:
            passes(agent, [(USUAL_TOKENS, 1)], 1)
            return
        bare = passes(agent, [(192, 1), (USUAL_TOKENS, 1), (512, 1), (USUAL_TOKENS, 4)], 3)
        del agent
        asyncio.run(consulting(folder, bare))
    redaction()


if __name__ == "__main__":
    main()

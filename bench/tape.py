"""A tape's size, and the time to record and replay it, beside vcrpy's if that is installed (`pip install vcrpy`).

Both run inside this process, as they do in a test suite. Each time covers opening the tape, the whole conversation and
closing the tape, but no imports. The CPU time is that of the client too.
"""

import http.client
import importlib.util
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from bench.rig import Rig, show
from reefline import Proxy
from reefline.testing.standin import Agent, coding_session

TURNS, REPLAYS = 300, 5
WAYS = {
    "Reefline": {"window": 1_000_000},
    "Reefline, as text": {"window": 1_000_000, "tape_format": "text"},
    "Reefline, with reliefs": {"window": 64_000},
}
Run = Callable[[Path, str, bool], None]


def play(agent: Agent, bodies: Sequence[bytes], url: str) -> None:
    connection = http.client.HTTPConnection(url.removeprefix("http://"))
    for body in bodies:
        connection.request("POST", agent.path, body, agent.headers)
        reply = connection.getresponse()
        assert reply.read() and reply.status == 200
    connection.close()


def with_reefline(
    conversation: Callable[[str], None], settings: dict, tape: Path, upstream: str, records: bool
) -> None:
    way = {"record": tape, **settings} if records else {"replay": tape}
    with tempfile.TemporaryDirectory() as state, Proxy(upstream=upstream, state_dir=state, judge="off", **way) as proxy:
        conversation(proxy.url)


def with_vcrpy(conversation: Callable[[str], None], tape: Path, upstream: str, records: bool) -> None:
    """With its default matching, which is its fastest: it plays replies in order, and compares no bodies."""
    import vcr

    with vcr.use_cassette(str(tape), record_mode="all" if records else "none"):
        conversation(upstream)


def seconds(run: Run, tape: Path, upstream: str, records: bool) -> tuple[float, float]:
    """By the clock, and of CPU."""
    began, cpu = time.perf_counter(), time.process_time()
    run(tape, upstream, records)
    return time.perf_counter() - began, time.process_time() - cpu


def main() -> None:
    agent = Agent("chat", coding_session(TURNS, seed=7), stream=False)
    bodies = [agent.body(turn) for turn in range(TURNS)]
    conversation = partial(play, agent, bodies)
    runs: dict[str, Run] = {name: partial(with_reefline, conversation, settings) for name, settings in WAYS.items()}
    if importlib.util.find_spec("vcr"):
        runs["vcrpy"] = partial(with_vcrpy, conversation)
    rows: list[list[object]] = [["", "kB", "record, s", "replay, s", "replay, CPU s"]]
    with Rig() as rig, tempfile.TemporaryDirectory() as folder:
        for number, (name, run) in enumerate(runs.items()):
            tape, upstream = Path(folder, f"{number}.tape"), rig.direct.url
            run(tape.with_suffix(".first"), upstream, True)  # this one pays for the imports
            recording, _ = seconds(run, tape, upstream, True)
            replays = [seconds(run, tape, upstream, False) for _ in range(REPLAYS)]
            rows.append([name, tape.stat().st_size // 1000, recording, *map(min, zip(*replays, strict=True))])
    show(f"{TURNS} turns, the last of {len(bodies[-1]) // 1000} kB; the best of {REPLAYS} replays", rows)


if __name__ == "__main__":
    main()

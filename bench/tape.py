"""A tape's size, and the time to record and replay it, beside vcrpy's if that is installed (`pip install vcrpy`)."""

import http.client
import importlib.util
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from bench.rig import Rig, Running, show
from reefline.testing.standin import Agent, coding_session

TURNS = 300
WINDOWS = {"Reefline": 1_000_000, "Reefline, with reliefs": 64_000}


def play(url: str, agent: Agent, bodies: Sequence[bytes]) -> float:
    """The seconds that the whole conversation takes."""
    began, connection = time.perf_counter(), http.client.HTTPConnection(url.removeprefix("http://"))
    for body in bodies:
        connection.request("POST", agent.path, body, agent.headers)
        reply = connection.getresponse()
        assert reply.read() and reply.status == 200
    return time.perf_counter() - began


def with_vcrpy(path: Path, url: str, agent: Agent, bodies: Sequence[bytes]) -> list[object]:
    """With its default matching, which is its fastest: it plays replies in order, and compares no bodies."""
    import vcr

    seconds = []
    for mode in ("all", "none"):
        began = time.perf_counter()
        with vcr.use_cassette(str(path), record_mode=mode):
            play(url, agent, bodies)
        seconds.append(time.perf_counter() - began)
    return [path.stat().st_size // 1000, *seconds]


def whole_run(proxy: Running, agent: Agent, bodies: Sequence[bytes]) -> float:
    seconds = proxy.start_s + play(proxy.url, agent, bodies)
    proxy.process.terminate()
    proxy.process.wait()
    return seconds


def main() -> None:
    agent = Agent("chat", coding_session(TURNS, seed=7), stream=False)
    bodies = [agent.body(turn) for turn in range(TURNS)]
    rows: list[list[object]] = [["", "kB", "record, s", "replay, s"]]
    with Rig() as rig, tempfile.TemporaryDirectory() as folder:
        for name, window in WINDOWS.items():
            tape = Path(folder, f"{window}.tape")
            times = [whole_run(rig.reefline(window, way, str(tape)), agent, bodies) for way in ("--record", "--replay")]
            rows.append([name, tape.stat().st_size // 1000, *times])
        if importlib.util.find_spec("vcr"):
            rows.append(["vcrpy", *with_vcrpy(Path(folder, "cassette.yaml"), rig.direct.url, agent, bodies)])
    show(f"{TURNS} turns, the last of {len(bodies[-1]) // 1000} kB; Reefline's times include its start", rows)


if __name__ == "__main__":
    main()

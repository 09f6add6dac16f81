"""Commands timed whole, beside an empty Python: `--help`, `status --line` against a live proxy, and `simulate`."""

import statistics
import subprocess
import sys
import time
from pathlib import Path

from bench.rig import Rig, show
from reefline.testing.standin import Agent, coding_session


def milliseconds(runs: int, *words: str) -> int:
    def once() -> float:
        began = time.perf_counter()
        subprocess.run([sys.executable, *words], stdout=subprocess.DEVNULL, check=True)
        return time.perf_counter() - began

    return round(1000 * statistics.median(once() for _ in range(runs)))


def main() -> None:
    rows: list[list[object]] = [["", "ms"], ["an empty Python", milliseconds(21, "-c", "")]]
    with Rig() as rig:
        rig.reefline(64_000)
        for words in (["--help"], ["status", "--line"]):
            rows.append([" ".join(words), milliseconds(21, "-m", "reefline", *words, "--state-dir", rig.state)])
        for turns in (100, 1000, 3000):
            (path := Path(rig.state, "body.json")).write_bytes(Agent("chat", coding_session(turns)).body(turns - 1))
            words = ["simulate", str(path), "--window", "64000", "--judge", "off", "--state-dir", rig.state]
            rows.append([f"simulate, {turns} turns", milliseconds(1, "-m", "reefline", *words)])
    show("Commands", rows)


if __name__ == "__main__":
    main()

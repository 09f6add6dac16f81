"""How long `reefline status --line` takes against a live proxy, beside an empty Python: `python -m bench.status`."""

import asyncio
import statistics
import sys
import tempfile
import time
from asyncio.subprocess import DEVNULL

from reefline.server import serving
from reefline.settings import Settings

RUNS = 21


async def milliseconds(*words):
    began = time.perf_counter()
    await (await asyncio.create_subprocess_exec(sys.executable, *words, stdout=DEVNULL)).wait()
    return (time.perf_counter() - began) * 1000


async def main():
    with tempfile.TemporaryDirectory() as state:
        settings = Settings(port=0, upstream="http://127.0.0.1:9", judge="off", tokenizer="bytes", state_dir=state)
        line = ("-m", "reefline", "status", "--line", "--state-dir", state)
        async with serving(settings, quiet=True):
            pairs = [(await milliseconds("-c", ""), await milliseconds(*line)) for _ in range(RUNS)]
    empty, ours = map(statistics.median, zip(*pairs, strict=True))
    print(f"status --line: {ours:.0f} ms; an empty Python: {empty:.0f} ms (medians of {RUNS})")


if __name__ == "__main__":
    asyncio.run(main())

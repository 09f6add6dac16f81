"""Freezes what today's Reefline stores. Run it when a format's version goes up: python -m tests.formats.freeze N"""

import asyncio
import sys
import tempfile
import zipfile
from pathlib import Path

from reefline.testing.standin import DIALECTS, Agent, Provider, Turn, coding_session
from tests.harness import running_proxy

TURNS, EVERY = 31, 10


async def freeze(folder):
    async with Provider() as provider:
        places = {"upstream": provider.url, "state_dir": str(folder), "record": str(folder / "job.tape")}
        async with running_proxy(window=7000, **places) as server:
            for dialect in DIALECTS:
                await Agent(dialect, coding_session(TURNS), server.url).play(every=EVERY)
        places |= {"state_dir": str(folder / "unused"), "record": str(folder / "text.tape")}
        async with running_proxy(window=7000, tape_format="text", **places) as server:
            for dialect in ("anthropic", "converse"):
                await Agent(dialect, coding_session(TURNS), server.url).play(every=EVERY)
            await Agent("chat", [Turn(user=f"API_KEY={'Qx7' * 8}")], server.url).play()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(freeze(Path(folder)))
        with zipfile.ZipFile(Path(__file__).with_name(f"{sys.argv[1]}.zip"), "x", zipfile.ZIP_LZMA) as frozen:
            for name in ("job.tape", "text.tape", "state.db", "journal.db"):
                frozen.write(Path(folder, name), name)

"""A proxy for one test. It has a thread of its own, so it serves sync and async clients alike."""

import asyncio
import re
import sys
import threading
from collections.abc import Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from reefline.server.app import Server, serving
from reefline.settings import sources
from reefline.tape.file import TapeError

_LONGEST_NAME = 120


def tape_name(test: str) -> str:
    """A file name that is safe everywhere, and different for each test."""
    safe = re.sub(r"[^A-Za-z0-9_.-]+", "-", test)[:_LONGEST_NAME].strip("-")
    return f"{safe}.tape" if safe == test else f"{safe}-{sha256(ascii(test).encode()).hexdigest()[:8]}.tape"


class TapedProxy:
    def __init__(self, path: Path, mode: str, options: Mapping[str, Any]) -> None:
        if mode == "none" and not path.exists():
            raise TapeError(f"there is no tape at {path}. Record it with --reefline-record=once")
        anew = mode == "all" or not path.exists()
        self.path, self.recording = path, anew or mode == "misses"
        """`recording` says whether requests may go upstream, and so whether the client needs a real key."""
        tape = {"record": str(path) if anew else None, "replay": None if anew else str(path)}
        tape_flags = {**tape, "overwrite": anew, "record_misses": mode == "misses" and not anew}
        self._flags = {"host": "127.0.0.1", "port": 0, "store": None, **options, **tape_flags}
        self._switch_interval = sys.getswitchinterval()
        self._stopping = threading.Event()
        started: Future[Server] = Future()
        self._thread = ThreadPoolExecutor(1, "reefline")
        self._running = self._thread.submit(asyncio.run, self._serve(started))
        wait((started, self._running), return_when=FIRST_COMPLETED)  # type: ignore[misc]
        if not started.done():
            self.stop()  # raises whatever kept it from starting
        server = started.result()
        assert server.tape
        self._deck, self._told = server.tape, 0
        self.url = server.url
        """The base URL for Anthropic and Gemini clients."""
        self.openai_url = f"{server.url}/v1"

    def stop(self) -> None:
        self._stopping.set()
        self._thread.shutdown()
        sys.setswitchinterval(self._switch_interval)
        self._running.result()

    def problems(self, unplayed: bool) -> str:
        """What has gone wrong since the last call."""
        found = self._deck.failures[self._told :]
        self._told += len(found)
        if unplayed and (left := self._deck.unplayed()):
            found.append(f"The test never asked for {', '.join(left)}. Record {self.path} again, or set allow_unplayed")
        return "\n".join(found)

    async def _serve(self, started: Future[Server]) -> None:
        with TemporaryDirectory(prefix="reefline-") as state:
            async with serving(sources.load({"state_dir": state, **self._flags}), quiet=True) as server:
                started.set_result(server)
                await asyncio.to_thread(self._stopping.wait)

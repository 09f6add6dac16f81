"""Runs Laya in a child process, so that inference never blocks the proxy and can always be stopped.

The parent opens the listening socket and holds it for longer than the child lives, so no other program can take over
the port and be sent evidence. The key travels through a pipe, where no other user can read it.
"""

import asyncio
import json
import os
import re
import socket
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase

from reefline._util.redact import redact
from reefline._util.terminal import printable
from reefline.judge.errors import Unavailable

# The child sees these variables and no others, so providers' keys stay out of it.
_INHERITED = (
    *("PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_*", "TMP*", "TEMP", "XDG_CACHE_HOME", "PYTHON*", "LD_*", "DYLD_*"),
    *("SYSTEM*", "WINDIR", "USERNAME", "USERPROFILE", "*APPDATA", "PROGRAMFILES*", "PATHEXT", "PROCESSOR_*"),
    *("HF_*", "HUGGINGFACE_HUB_CACHE", "LAYA_REVISION", "LAYA_SHA256_DIGESTS"),
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "SSL_CERT_*", "*_CA_BUNDLE"),
    *("OMP_*", "MKL_*", "OPENBLAS_*", "CUDA_*", "HIP_*", "ROCR_*", "TORCH_*", "PYTORCH_*", "MLX_*"),
)
_SET = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "TQDM_POSITION": "-1",  # the hub draws its progress bars although stderr is a pipe
    "PYTHONIOENCODING": "utf-8",
}
_DOWNLOADED = re.compile(r"\| *([\d.]+[kMG]?B) / *([\d.]+[kMG]?B)")
_DRAWING = re.compile(r"\| *\d|\x1b")  # the hub's other bars, and its cursor movements


def environment(environ: Mapping[str, str]) -> dict[str, str]:
    wanted = (name for name in environ if any(fnmatchcase(name.upper(), glob) for glob in _INHERITED))
    return {name: environ[name] for name in wanted} | _SET


@dataclass
class LocalLaya:
    runtime: str
    model: str
    progress: Callable[[str], None]
    """Is told how a download is going."""
    _last_words: str = ""

    async def run(self, listener: socket.socket, key: str, use: Callable[[], Awaitable[None]]) -> None:
        """Serve on `listener` until `use` returns, which is called once the model is loaded.

        If the child ends first, `use` is cancelled and `Unavailable` says why.
        """
        child = await _spawn(listener)
        work = asyncio.create_task(self._direct(child, listener, key, use))
        watch = asyncio.create_task(self._watch(child))
        try:
            await asyncio.wait((work, watch), return_when=asyncio.FIRST_COMPLETED)
            if work.done():
                return work.result()
            raise Unavailable(f"Laya's process ended with code {child.returncode}{self._last_words}")
        finally:
            work.cancel()
            assert child.stdin
            child.stdin.close()
            with suppress(ProcessLookupError):
                child.kill()
            await asyncio.wait((work, watch), timeout=5)

    async def _direct(
        self, child: Process, listener: socket.socket, key: str, use: Callable[[], Awaitable[None]]
    ) -> None:
        assert child.stdin and child.stdout
        if pid := await child.stdout.readline():
            orders = {"runtime": self.runtime, "model": self.model, "key": key, "socket": _handle(listener, int(pid))}
            child.stdin.write(json.dumps(orders).encode() + b"\n")
        if not await child.stdout.readline():
            await asyncio.Event().wait()  # it is ending, and `_watch` will tell why
        self._last_words = ""
        await use()

    async def _watch(self, child: Process) -> None:
        """Follow what the child prints until it ends."""
        assert child.stderr
        self._last_words = ""
        while chunk := await child.stderr.read(1 << 16):
            for line in chunk.decode(errors="replace").splitlines():
                if sizes := _DOWNLOADED.search(line):
                    self.progress(f"downloading the weights, {sizes[1]} of {sizes[2]}")
                elif line.strip() and not _DRAWING.search(line):
                    self._last_words = f": {printable(redact(line.strip()))[:400]}"
        await child.wait()


async def _spawn(listener: socket.socket) -> Process:
    try:
        return await asyncio.create_subprocess_exec(
            *(
                sys.executable,
                "-P",
                "-m",
                "reefline.judge.local.child",
            ),  # -P: no imports from the working folder
            stdin=PIPE,
            stdout=PIPE,
            stderr=PIPE,
            env=environment(os.environ),
            pass_fds=() if sys.platform == "win32" else (listener.fileno(),),
            start_new_session=True,
        )
    except OSError as error:
        raise Unavailable(f"cannot start Laya's process: {error}") from error


def _handle(listener: socket.socket, pid: int) -> int | str:
    if sys.platform == "win32":
        return listener.share(pid).hex()
    return listener.fileno()

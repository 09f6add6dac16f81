"""Runs the agent so that the terminal, signals and exit code are its own."""

import asyncio
import math
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from reefline.launch.client import Command

_FROM_KEYS = ("SIGINT", "SIGQUIT", "SIGTSTP", "SIGBREAK")  # the terminal sends these to the agent too
_FROM_PROGRAMS = ("SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
_GRACE_S = 2.0  # a second Ctrl-C that was meant for the agent must not cut the journal or a tape short


class Agent:
    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None
        self._early: list[int] = []
        self._ended = math.inf

    @contextmanager
    def taking_signals(self) -> Iterator[None]:
        """Within this, signals go to the agent and do not end Reefline, so the proxy outlives the agent."""
        numbers = [getattr(signal, name) for name in _FROM_KEYS + _FROM_PROGRAMS if hasattr(signal, name)]
        wanted = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]  # as under nohup
        before = {number: signal.signal(number, self._pass_on) for number in wanted}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    async def run(self, command: Command) -> int:
        """The exit code, or minus the signal that ended it."""
        words = [command.program, *command.arguments]
        self._child = subprocess.Popen(words, env=command.environ, cwd=command.folder, close_fds=False)
        for number in self._early:
            os.kill(self._child.pid, number)
        code = await asyncio.to_thread(_wait, self._child)
        self._ended = time.monotonic()
        return code

    def _pass_on(self, number: int, _: object) -> None:
        if not self._child:
            self._early.append(number)
        elif time.monotonic() > self._ended + _GRACE_S:  # something that the agent left behind holds a stream open
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        elif self._child.returncode is None and not (signal.Signals(number).name in _FROM_KEYS and _in_foreground()):
            with suppress(ProcessLookupError):
                os.kill(self._child.pid, number)


def _wait(child: "subprocess.Popen[bytes]") -> int:
    if sys.platform == "win32":
        return child.wait()
    while os.WIFSTOPPED(status := os.waitpid(child.pid, os.WUNTRACED)[1]):
        # The shell watches only Reefline, and takes the terminal back when that stops too.
        if _terminal_owner() is not None:
            signal.raise_signal(signal.SIGSTOP)
            os.kill(child.pid, signal.SIGCONT)
    child.returncode = os.waitstatus_to_exitcode(status)
    return child.returncode


def _in_foreground() -> bool:
    return sys.platform == "win32" or _terminal_owner() == os.getpgrp()


def _terminal_owner() -> int | None:
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno())
    return None

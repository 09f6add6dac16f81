"""Starts a real client through `reefline run`, with a dummy key and an empty home."""

import asyncio
import json
import os
import shutil
import sys
from asyncio.subprocess import DEVNULL, PIPE, STDOUT
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest

KEY = "dummy-key"
TIMEOUT_S = 280
PROGRAMS = ("claude", "codex", "opencode", "gemini", "pi", "qwen", "aider", "mini", "node", "rg")


class Outcome(NamedTuple):
    code: int
    output: str


def installed(program):
    if not (path := shutil.which(program)):
        pytest.fail(f"{program} is not on PATH; install it, or leave it out with -k")
    return path


class Rig:
    def __init__(self, root):
        if [name for name, interface in psutil.net_if_stats().items() if interface.isup] != ["lo"]:
            pytest.exit("Real clients run only where loopback is the only network. Use checks/run.", 2)
        self.root = root
        self.home, self.work, self.state = root / "home", root / "work", root / "state"
        self.reset()

    def reset(self):
        """As on a new machine, but at the same paths."""
        for folder in (self.home, self.work, self.root / "tmp", self.state):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(0o700)
        self.make_parts(22, 200)

    def make_parts(self, count, length):
        for part in range(count):
            lines = (
                f"part {part} line {n}: sample_{part}_{n} reads {part * 1000 + n * 7} units" for n in range(length)
            )
            (self.work / f"part{part}.txt").write_text("\n".join(lines) + "\n")

    def write(self, name, content):
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    def environment(self, variables):
        programs = [shutil.which(name) for name in PROGRAMS]
        wanted = {str(Path(path).parent) for path in programs if path}
        folders = dict.fromkeys([*(folder for folder in os.get_exec_path() if folder in wanted), "/usr/bin", "/bin"])
        base = {"HOME": self.home, "TMPDIR": self.root / "tmp", "PATH": ":".join(folders), "SHELL": "/bin/bash"}
        base |= {"LANG": "C.UTF-8", "REEFLINE_JUDGE": "off", "REEFLINE_TOKENIZER": "bytes"}
        base |= {"AWS_EC2_METADATA_DISABLED": "true", "METADATA_SERVER_DETECTION": "none"}
        return {name: str(value) for name, value in (base | variables).items()}

    async def reefline(self, command, *words, variables=None):
        child = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "reefline", command, "--state-dir", self.state, *map(str, words)),
            env=self.environment(variables or {}),
            cwd=self.work,
            stdin=DEVNULL,
            stdout=PIPE,
            stderr=STDOUT,
        )
        reading = asyncio.create_task(child.communicate())
        if (await asyncio.wait([reading], timeout=TIMEOUT_S))[1]:
            child.terminate()
        output, _ = await reading
        return Outcome(child.returncode, output.decode(errors="replace"))

    async def journal(self):
        return [json.loads(line) for line in (await self.reefline("log", "--json")).output.splitlines()]

import asyncio
import json
import os
import sys
from asyncio.subprocess import PIPE

import pytest

from reefline.launch import client_for
from reefline.launch.client import Command
from reefline.launch.clients import claude, codex, gemini, qwen


class Machine:
    """An empty home and working folder, and the `reefline` command in them."""

    def __init__(self, root):
        self.home, self.work, self.state = root / "home", root / "work", root / "state"
        self.home.mkdir()
        self.work.mkdir()
        self.environ = {"PATH": os.environ["PATH"], "HOME": str(self.home), "REEFLINE_STATE_DIR": str(self.state)}
        self.environ |= {"REEFLINE_JUDGE": "off", "REEFLINE_TOKENIZER": "bytes"}

    async def start(self, *words, **variables):
        return await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "reefline", *map(str, words)),
            env=self.environ | variables,
            cwd=self.work,
            stdin=PIPE,
            stdout=PIPE,
            stderr=PIPE,
            start_new_session=True,
        )

    async def run(self, *words, **variables):
        child = await self.start(*words, **variables)
        output, errors = await child.communicate()
        return child.returncode, output.decode(), errors.decode()


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.fixture(params=["clean", "from Windows"])
def save(request):
    def write(path, content):
        text = content if isinstance(content, str) else json.dumps(content, indent=1)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes((f"{text}\n" if request.param == "clean" else "\ufeff" + text.replace("\n", "\r\n")).encode())

    return write


@pytest.fixture
def client(machine, monkeypatch):
    monkeypatch.setattr(codex, "SYSTEM_CONFIG", machine.home / "system.toml")
    monkeypatch.setattr(claude, "MANAGED_SETTINGS", machine.home / "managed.json")
    monkeypatch.setattr(gemini, "SYSTEM_FOLDER", machine.home / "system")
    monkeypatch.setattr(qwen, "SYSTEM_FOLDER", machine.home / "system")

    def make(program, *arguments, **variables):
        return client_for(Command(str(program), arguments, machine.environ | variables, machine.work))

    return make

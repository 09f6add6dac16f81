import asyncio
import os
import sys
from asyncio.subprocess import PIPE

import pytest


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

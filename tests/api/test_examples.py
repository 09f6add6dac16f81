"""Each example, as a program of its own, through real reliefs and a real recall."""

import asyncio
import os
import sys
from pathlib import Path

import pytest

from reefline.testing.standin import Call, Turn, coding_session
from tests.harness import marker_ids

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.py"))
WINDOW, FILES = 12_000, 16


def write_project(folder):
    """Gives the lines of the first file."""
    reads = [call.result for turn in coding_session(150, seed=3) for call in turn.calls if len(call.result) > 3000]
    for number, text in enumerate(reads[:FILES]):
        (folder / f"part{number}.txt").write_text(text)
    return reads[0].splitlines()


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
async def test_an_example_outlives_its_window_and_recalls_a_cut_line(example, provider, tmp_path):
    def model(got):
        step = len(provider.requests) - 1
        if step < FILES:
            return Turn("Reading on.", (Call("read_file", {"path": f"part{step}.txt"}),))
        if step == FILES:
            cut.append(max((line for line in lines if line not in got.text), key=len))
            asks = (Call("reefline_recall", {"id": id, "search": cut[0]}) for id in sorted(marker_ids(got.text)))
            return Turn("Looking back.", tuple(asks))
        return Turn("Found it." if any(cut[0] in part.text for part in got.parts if part.kind == "result") else "Lost.")

    lines, cut = write_project(tmp_path), []
    provider.window, provider.script = WINDOW, model
    environment = {name: os.environ[name] for name in ("PATH", "SYSTEMROOT", "XDG_CONFIG_HOME") if name in os.environ}
    environment |= {"ANTHROPIC_API_KEY": "key", "OPENAI_API_KEY": "key", "REEFLINE_UPSTREAM": provider.url}
    environment |= {"REEFLINE_WINDOW": str(WINDOW), "REEFLINE_TOKENIZER": "bytes", "REEFLINE_JUDGE": "off"}
    environment |= {"REEFLINE_STATE_DIR": str(tmp_path / "state")}
    pipe = asyncio.subprocess.PIPE
    program = await asyncio.create_subprocess_exec(
        sys.executable, example, "What is the code?", cwd=tmp_path, env=environment, stdout=pipe, stderr=pipe
    )
    output, errors = (data.decode() for data in await program.communicate())

    assert program.returncode == 0, errors
    assert "Found it." in output and f"{FILES + 2} requests" in output and " 0 reliefs" not in output
    assert any("reefline_recall" in part.text for part in provider.requests[FILES].parts if part.role != "tools")
    assert provider.overflows == provider.invalid == 0

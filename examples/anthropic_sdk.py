"""An agent on the anthropic SDK's tool runner. Run it in a project: python anthropic_sdk.py "YOUR QUESTION"."""

import sys
from pathlib import Path

import anthropic

import reefline


def read_file(path: str) -> str:
    """Read a text file of the project."""
    file = Path(path).resolve()
    return file.read_text() if file.is_relative_to(Path.cwd()) and file.is_file() else "There is no such file."


with reefline.Proxy() as proxy:
    client = anthropic.Anthropic(base_url=proxy.anthropic_url)
    runner = client.beta.messages.tool_runner(
        model="claude-sonnet-4-6",
        max_tokens=2048,
        thinking={"type": "adaptive"},
        tools=[anthropic.beta_tool(read_file), anthropic.beta_tool(proxy.recall)],
        messages=[{"role": "user", "content": sys.argv[1]}],
        thread=False,  # with a thread, Anthropic holds the history and Reefline cannot shorten it
    )
    answer = runner.until_done()

print(*(block.text for block in answer.content if block.type == "text"))
print(f"{proxy.totals.requests} requests, {proxy.totals.reliefs} reliefs")

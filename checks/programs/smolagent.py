"""A smolagents code agent that can read files. It knows nothing of Reefline."""

from pathlib import Path

from smolagents import CodeAgent, OpenAIModel, tool


@tool
def read_file(path: str) -> str:
    """Read a file.

    Args:
        path: Its path.
    """
    return Path(path).read_text()


agent = CodeAgent([read_file], OpenAIModel("m"), max_steps=70, verbosity_level=0)
print(agent.run("Read the part files, then report."))

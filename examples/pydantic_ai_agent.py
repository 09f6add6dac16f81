"""An async pydantic-ai agent. Run it in a project: python pydantic_ai_agent.py "YOUR QUESTION"."""

import asyncio
import sys
from pathlib import Path

from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

import reefline


def read_file(path: str) -> str:
    """Read a text file of the project."""
    file = Path(path).resolve()
    return file.read_text() if file.is_relative_to(Path.cwd()) and file.is_file() else "There is no such file."


async def main() -> None:
    async with reefline.Proxy() as proxy:
        model = OpenAIResponsesModel("gpt-5.5", provider=OpenAIProvider(base_url=proxy.openai_url))
        agent = Agent(model, tools=[read_file, proxy.recall_async])
        result = await agent.run(sys.argv[1])

    print(result.output)
    print(f"{proxy.totals.requests} requests, {proxy.totals.reliefs} reliefs")


asyncio.run(main())

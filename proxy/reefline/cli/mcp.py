"""`reefline mcp`: the recall tool, for agents."""

import argparse
import asyncio
from typing import Any

import mcp_types as types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from reefline import __version__
from reefline.cli.recall import Recaller, add_source, recaller
from reefline.errors import ReeflineError
from reefline.recall import TOOL_DESCRIPTION, TOOL_PARAMETERS, wanted_by_agent
from reefline.settings.model import Settings

TOOL = types.Tool(
    name="recall",
    description=TOOL_DESCRIPTION,
    input_schema=TOOL_PARAMETERS,
    annotations=types.ToolAnnotations(
        read_only_hint=True, destructive_hint=False, idempotent_hint=True, open_world_hint=False
    ),
)


def configure(parser: argparse.ArgumentParser) -> None:
    add_source(parser)


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    asyncio.run(_serve(settings, arguments.url))
    return 0


async def _serve(settings: Settings, url: str | None) -> None:
    async with recaller(settings, url) as source, stdio_server() as (reading, writing):

        async def list_tools(*_: object) -> types.ListToolsResult:
            return types.ListToolsResult(tools=[TOOL])

        async def call_tool(_: object, call: types.CallToolRequestParams) -> types.CallToolResult:
            try:
                if call.name != TOOL.name:
                    raise ReeflineError(f"the only tool is {TOOL.name}")
                return await _call(source, call.arguments or {})
            except ReeflineError as error:
                return types.CallToolResult(content=[_text(str(error))], is_error=True)

        server: Server[Any] = Server("reefline", version=__version__, on_list_tools=list_tools, on_call_tool=call_tool)
        await server.run(reading, writing, server.create_initialization_options())


async def _call(source: Recaller, arguments: dict[str, Any]) -> types.CallToolResult:
    answer = await source(wanted_by_agent(arguments))
    images = [types.ImageContent(data=answer.image, mime_type=answer.image_type)] if answer.image else []
    return types.CallToolResult(content=[_text(answer.text), *images])


def _text(text: str) -> types.TextContent:
    return types.TextContent(text=text.encode(errors="backslashreplace").decode())  # MCP cannot carry lone surrogates

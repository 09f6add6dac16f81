"""`reefline recall`: an original, exactly."""

import argparse
import asyncio
import json
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial

import msgspec

from reefline._util.terminal import printable
from reefline.cli.options import add_json, add_settings
from reefline.errors import ReeflineError, SettingsError
from reefline.recall import Answer, Wanted, recall
from reefline.settings.model import Settings
from reefline.store import opened
from reefline.store.archive import pack

Recaller = Callable[[Wanted], Awaitable[Answer]]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="The id in a marker, with or without reef:")
    parser.add_argument("--lines", default="", metavar="RANGE", help="Only these lines, such as 7, 40-80 or 40-")
    parser.add_argument(
        "--search", default="", metavar="WORDS", help="Only matching lines, also in what a chapter cites"
    )
    parser.add_argument("--page", type=int, metavar="N", help="One page, as an agent would get it")
    add_json(parser)
    add_source(parser)


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    async def ask() -> Answer:
        async with recaller(settings, arguments.url) as source:
            return await source(Wanted(arguments.id, arguments.lines, arguments.search, arguments.page))

    answer = asyncio.run(ask())
    if arguments.json:
        print(json.dumps(msgspec.to_builtins(answer)))
    elif sys.stdout.isatty():
        print(printable(answer.text.removesuffix("\n")))
    else:
        sys.stdout.buffer.write(pack(answer.text))
    return 0


def add_source(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--url", help="Ask the proxy at this address instead of the store; it needs the access token")
    add_settings(parser, "access_token", "ca_file")


@asynccontextmanager
async def recaller(settings: Settings, url: str | None) -> AsyncIterator[Recaller]:
    if url:
        if not url.startswith(("http://", "https://")):
            raise SettingsError("--url must be the proxy's http:// or https:// address")
        yield partial(_ask_proxy, settings, url)
        return
    async with opened(settings) as store:
        yield partial(recall, store)


async def _ask_proxy(settings: Settings, url: str, wanted: Wanted) -> Answer:
    import aiohttp

    from reefline.server import TOKEN_HEADER
    from reefline.transport.network import proxy_for, tls

    # The URL may carry the token, so no message quotes it.
    try:
        async with aiohttp.request(
            "GET",
            f"{url.rstrip('/').removesuffix('/v1').removesuffix('/_reefline')}/_reefline/recall",
            params={name: value for name, value in msgspec.structs.asdict(wanted).items() if value not in (None, "")},
            headers={TOKEN_HEADER: settings.access_token} if settings.access_token else {},
            proxy=proxy_for(url),
            ssl=tls(settings),
            allow_redirects=False,
            timeout=aiohttp.ClientTimeout(total=60),
        ) as reply:
            body = await reply.read()
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        cause = error if isinstance(error, aiohttp.ClientConnectorError) else type(error).__name__
        raise ReeflineError(f"cannot reach the proxy: {cause}") from None
    try:
        fields = json.loads(body)
        if reply.status == 200:
            return msgspec.convert(fields, Answer)
        raise ReeflineError(fields["error"]["message"])
    except (ValueError, KeyError, TypeError):
        raise ReeflineError(f"--url answered with status {reply.status}: check it, and the access token") from None

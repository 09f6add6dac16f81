"""`reefline handoff`."""

import argparse
import asyncio
import json
import sys
from urllib.parse import urlencode

from msgspec.structs import asdict

from reefline._util.terminal import printable
from reefline.cli.options import add_json, add_settings
from reefline.errors import ReeflineError
from reefline.server import instances
from reefline.settings.model import Settings
from reefline.store import Query, briefs, opened
from reefline.store.briefs import DEFAULT_TOKENS, StoredBrief

_LOOK_BACK = 200
_PATIENCE_S = 120


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", nargs="?", help="A conversation or a request from `reefline log`; by default the newest")
    parser.add_argument("--tokens", type=int, default=DEFAULT_TOKENS, help="The cap on the index (default %(default)s)")
    add_json(parser)
    add_settings(parser)


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    if arguments.tokens < 256:
        raise ReeflineError("--tokens must be 256 or more")
    brief = asyncio.run(_brief(arguments.id, arguments.tokens, settings))
    if brief.cap != arguments.tokens:
        print(f"reefline: no running proxy has this conversation, so the cap is {brief.cap:,}", file=sys.stderr)
    print(json.dumps(asdict(brief) | {"text": brief.markdown()}) if arguments.json else printable(brief.markdown()))
    return 0


async def _brief(id: str | None, tokens: int, settings: Settings) -> StoredBrief:
    async with opened(settings) as store:
        recent = [record for record in await store.journal.newest(Query(), _LOOK_BACK) if record.conversation]
        if id:
            record = next((r for r in recent if r.conversation.startswith(id)), None) or await store.journal.record(id)
            conversation = record.conversation if record else id
        elif recent:  # sub-agents and one-off calls, such as for a title, are not what a user hands off
            conversation = max(reversed(recent), key=lambda r: (r.messages > 2, not r.subagent)).conversation
        else:
            raise ReeflineError("the journal holds no conversation")
        page = "handoff?" + urlencode({"id": conversation, "tokens": tokens})
        for instance in instances.running(settings.state_path):
            if instance.ask(page, "POST", _PATIENCE_S):
                break
        brief = await briefs.load(store, conversation)
    if not brief:
        raise ReeflineError(f"conversation {conversation} has no brief, and no running proxy has its messages")
    return brief

"""The flags with which `log` and `report` choose requests."""

import argparse
import math
import re
import time
from datetime import datetime

from reefline.errors import ReeflineError
from reefline.store import Query, Store
from reefline.store.rollups import Conversation, total

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_A_TIME = "a date such as 2027-01-31 or 2027-01-31T14:00, or an age such as 90m, 12h or 7d"


def moment(text: str) -> float:
    if age := re.fullmatch(r"(\d{1,6}(?:\.\d+)?)([smhdw])", text):
        return max(time.time() - float(age[1]) * _UNITS[age[2]], 0)
    try:
        return max(datetime.fromisoformat(text).timestamp(), 0)
    except (ValueError, OverflowError, OSError):
        raise argparse.ArgumentTypeError(f"must be {_A_TIME}, not {text!r}") from None


def count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"must be a count, not {text!r}")
    return int(text)


def add_filters(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--since", type=moment, default=0.0, metavar="WHEN", help=f"From this time: {_A_TIME}")
    parser.add_argument("--until", type=moment, default=math.inf, metavar="WHEN", help="Before this time")
    parser.add_argument("--model", metavar="NAME", help="Only this model")
    parser.add_argument(
        "--conversation",
        metavar="ID",
        help="Only this conversation, by the start of its id or of the client's session id",
    )


async def query_of(arguments: argparse.Namespace, store: Store) -> Query:
    if arguments.since >= arguments.until:
        raise ReeflineError("--since must be earlier than --until")
    name = arguments.conversation
    if name and await store.journal.last_seen(name) is None:
        recent = await store.journal.conversations(Query(), 5000)
        names = sorted({each.id for each in recent if each.id.startswith(name)})
        if not names and (of_session := [each for each in recent if each.session.startswith(name)]):
            # A session's side calls and sub-agents are conversations too: its own is the longest.
            longest = {each.session: each.id for each in sorted(of_session, key=_length)}
            names = sorted(longest.values())
        if len(names) > 1:
            raise ReeflineError(f"several conversations start with {name}: {', '.join(names[:5])}")
        name = names[0] if names else name
    return Query(arguments.since, arguments.until, name, arguments.model)


def _length(conversation: Conversation) -> tuple[bool, int]:
    return not conversation.subagent, total(conversation.lines).get("requests", 0)

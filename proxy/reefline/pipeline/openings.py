"""Tells a request that can leave before it is read: a short first turn, which has no plan and nothing to cut."""

import re

from reefline.settings.model import Settings
from reefline.transport.types import Request
from reefline.wire.json_spans import MAX_DEPTH

_MOST_BYTES = 3072  # this fits the smallest window that a local server has by default, 2,048 tokens
_MODEL_TURN = re.compile(rb'"(?:assistant|call_id|model"\s*+[,}])')


class Openings:
    def __init__(self, settings: Settings) -> None:
        windows = [settings.window, *(route.window for route in settings.routes.values())]
        windows += [policy.window for policy in settings.models.values()]
        self._most = 0 if settings.shadow else min([_MOST_BYTES, *(window // 2 for window in windows if window)])

    def __contains__(self, request: Request) -> bool:
        body = request.body
        return (
            len(body) < self._most
            and "Content-Encoding" not in request.headers
            and body.count(b"[") + body.count(b"{") < MAX_DEPTH
            and not _MODEL_TURN.search(body)
        )

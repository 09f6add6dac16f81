"""Set-up for a process that is Reefline's own. The Python API, a guest in someone else's, does none of it."""

import asyncio
import logging
import sys
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")

_SWITCH_INTERVAL_S = 0.0001  # how long the planner's thread may keep the event loop waiting


def log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    logging.getLogger("reefline").addHandler(handler)
    logging.getLogger("reefline").setLevel(logging.INFO)


def run_loop(main: Coroutine[Any, Any, T]) -> T:
    sys.setswitchinterval(_SWITCH_INTERVAL_S)
    if sys.platform == "win32":
        return asyncio.run(main)
    import uvloop

    return uvloop.run(main)

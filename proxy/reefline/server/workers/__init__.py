"""`serve --workers N`: one process accepts connections, and hands each to one of N workers that share the store.

The supervisor starts a worker with its `Orders` on standard input, and reads one answer from its standard output: the
judge's line for the banner, or the error that kept it from starting. From then on they exchange single bytes over a
socket pair. When that closes, each knows that the other has died.
"""

from pathlib import Path
from typing import NamedTuple

from reefline.judge import LayaAddress
from reefline.server.instances import Instance
from reefline.settings.model import Settings

# From the supervisor.
CONNECTION = b"c"  # comes with a client's socket
STOP = b"s"
# From a worker.
TAKEN = b"t"  # answers each CONNECTION
LEAVING = b"l"  # it got SIGTERM, and goes on serving until it is told to stop


class Orders(NamedTuple):
    settings: Settings
    instance: Instance
    """The whole proxy as others know it: the supervisor's process id, the public URL and the operator's token."""
    started: float
    folder: Path
    """A private folder in which workers keep their metrics and find each other."""
    laya: LayaAddress | None
    gc_threshold: tuple[int, ...]
    leads: bool = False
    """One worker does what needs doing only once: it prunes the store, and logs how a hosted judge is doing."""
    channel: int = -1
    """The descriptor of the worker's end of the socket pair."""

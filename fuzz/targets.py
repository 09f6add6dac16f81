"""Every fuzz target, by name."""

from collections.abc import Callable

from fuzz import files, wire

TARGETS: dict[str, Callable[[bytes], None]] = {
    target.__name__: target
    for target in (wire.history, wire.pipeline, wire.events, wire.overflow, files.tapes, files.logs)
}

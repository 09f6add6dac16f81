"""The one place where Reefline's own failure is caught, so that the request goes on and the journal says why."""

import logging
import traceback

from reefline._util.terminal import printable
from reefline.errors import StoreError, error_location

log = logging.getLogger("reefline")


class Faults:
    """Of one request."""

    def __init__(self, request_id: str, debug: bool) -> None:
        self._id, self._debug = request_id, debug
        self.first = self.first_cause = ""

    def failing_open(self, stage: str, but: type[Exception] | tuple[()] = ()) -> "_Guard":
        return _Guard(self, stage, but)

    def caught(self, stage: str, error: Exception) -> None:
        if isinstance(error, StoreError):
            cause = printable(f"store: {error}")
            log.warning("Request %s went on without the store: %s", self._id, printable(str(error)))
        else:
            cause = f"internal: {error_location(error)}"
            frames = "\n" + "".join(traceback.format_tb(error.__traceback__)) if self._debug else ""  # code, not values
            log.error("Request %s met a fault in %s (%s)%s", self._id, stage, error_location(error), frames)
        if not self.first:
            self.first, self.first_cause = f"{stage}: {cause}", cause


class _Guard:
    """A class, since a request passes a dozen of these and a generator's would cost several times as much."""

    __slots__ = ("_but", "_faults", "_stage")

    def __init__(self, faults: Faults, stage: str, but: type[Exception] | tuple[()]) -> None:
        self._faults, self._stage, self._but = faults, stage, but

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        if not isinstance(error, Exception) or isinstance(error, self._but):
            return False
        self._faults.caught(self._stage, error)
        return True

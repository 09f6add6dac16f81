"""The one place where Reefline's own failure is caught, so that the request goes on and the journal says why."""

import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from reefline._util.terminal import printable
from reefline.errors import StoreError, error_location

log = logging.getLogger("reefline")


class Faults:
    """Of one request."""

    def __init__(self, request_id: str, debug: bool) -> None:
        self._id, self._debug = request_id, debug
        self.first = self.first_cause = ""

    @contextmanager
    def failing_open(self, stage: str, but: type[Exception] | tuple[()] = ()) -> Iterator[None]:
        try:
            yield
        except but:
            raise
        except StoreError as error:
            self._note(stage, printable(f"store: {error}"))
            log.warning("Request %s went on without the store: %s", self._id, printable(str(error)))
        except Exception as error:
            self._note(stage, f"internal: {error_location(error)}")
            frames = "\n" + "".join(traceback.format_tb(error.__traceback__)) if self._debug else ""  # code, not values
            log.error("Request %s met a fault in %s (%s)%s", self._id, stage, error_location(error), frames)

    def _note(self, stage: str, cause: str) -> None:
        if not self.first:
            self.first, self.first_cause = f"{stage}: {cause}", cause

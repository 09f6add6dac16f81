"""The journal's record of a request at which nothing was decided. A replay copies it, and spares the pipeline."""

from contextlib import suppress
from typing import Any

import msgspec

from reefline.formats.record import Record
from reefline.tape.lines import Figures
from reefline.transport.types import Request, record_of

FIGURES = ("model", "outcome", "reason", "tokens_in", "tokens_out", "usage")
_OF_THIS_RUN = ("id", "time", "idle_s", "timings", "plan", "caller", "route", "method", "path", "bytes_in")
_DEFAULTS = msgspec.to_builtins(Record(id="", time=0))


def routine_fields(record: Record) -> dict[str, Any]:
    """What a tape's `Figures` lack of the record. Empty if the request was eventful."""
    events = record.edits, record.overflows, record.fault, record.warnings, record.diagnosis, record.regrets
    if any(events) or record.outcome not in ("untouched", "planned", "passed"):
        return {}
    fields = msgspec.to_builtins(record).items()
    return {name: value for name, value in fields if value != _DEFAULTS[name] and name not in FIGURES + _OF_THIS_RUN}


def routine_record(request: Request, figures: Figures, plan: str) -> Record | None:
    """None if the tape's fields are not those of today's journal."""
    fresh = record_of(request)
    own = {name: getattr(fresh, name) for name in _OF_THIS_RUN} | {name: getattr(figures, name) for name in FIGURES}
    with suppress(msgspec.ValidationError):
        return msgspec.convert(figures.journal | own | {"plan": plan}, Record)
    return None

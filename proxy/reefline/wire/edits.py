"""Changes to a request's settings, which leave every other byte of its body as it came."""

from typing import Any, Protocol

from multidict import CIMultiDict

from reefline.wire.json_spans import Span, dumps, loads


class Body(Protocol):
    """What dialects need of a request's body."""

    @property
    def data(self) -> bytes: ...

    @property
    def fields(self) -> dict[str, Span]: ...


def value_at(body: Body, *paths: str) -> Any:
    """The first of these fields that is set. A dot leads into an object."""
    for path in paths:
        name, *inner = path.split(".")
        if (span := body.fields.get(name)) and (found := _inside(loads(body.data[span.start : span.end]), inner)):
            return found
    return None


def _inside(value: Any, names: list[str]) -> Any:
    for name in names:
        value = value.get(name) if isinstance(value, dict) else None
    return value


class RequestEdits:
    """Collects changes, so that several can touch one field. It changes `headers` in place."""

    def __init__(self, body: Body, headers: CIMultiDict[str]) -> None:
        self.body, self.headers = body, headers
        self._changed: dict[str, Any] = {}

    def get(self, path: str) -> Any:
        name, *inner = path.split(".")
        return _inside(self._changed[name], inner) if name in self._changed else value_at(self.body, path)

    def set(self, path: str, value: Any) -> None:
        if "." in path:
            outer, _, name = path.rpartition(".")
            holder = self.get(outer)
            self.set(outer, (holder if isinstance(holder, dict) else {}) | {name: value})
        else:
            self._changed[path] = value

    def spans(self) -> list[tuple[Span, bytes]]:
        """The changes, for `splice`. New fields go last."""
        fields = self.body.fields
        end = max(span.end for span in fields.values())
        return [
            (fields[name], dumps(value))
            if name in fields
            else (Span(end, end), b",%s:%s" % (dumps(name), dumps(value)))
            for name, value in self._changed.items()
        ]

"""Says where two values first differ, in words that fit on a line."""

import json
from os.path import commonprefix
from typing import Any, NamedTuple

ABSENT: Any = object()
_BEFORE, _SHOWN = 30, 100


class Difference(NamedTuple):
    where: str
    old: str
    new: str
    agreeing: int = 0
    """How many characters of two strings come before it."""

    def describe(self, old_name: str, new_name: str) -> str:
        return f"{self.where}: {old_name} has {self.old}, {new_name} has {self.new}"


def first_difference(old: Any, new: Any, where: str = "") -> Difference | None:
    if isinstance(old, dict) and isinstance(new, dict):
        children = [
            (old.get(name, ABSENT), new.get(name, ABSENT), f"{where}.{name}" if where else name) for name in old | new
        ]
    elif isinstance(old, list) and isinstance(new, list):
        children = [(_at(old, n), _at(new, n), f"{where}[{n}]") for n in range(max(len(old), len(new)))]
    elif old == new and type(old) is type(new):
        return None
    else:
        agreeing = len(commonprefix([old, new])) if type(old) is type(new) is str else 0  # noqa: RUF071
        start = max(0, agreeing - _BEFORE)
        return Difference(where or "the body", shown(old, start), shown(new, start), agreeing)
    return next((found for child in children if (found := first_difference(*child))), None)


def parsed(body: bytes) -> Any:
    """JSON as its value, and anything else as text."""
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        return body.decode(errors="backslashreplace")


def between_bodies(old: bytes, new: bytes) -> Difference | None:
    """None only if they are the same bytes."""
    if old == new:
        return None
    was, now = (body.decode(errors="backslashreplace") for body in (old, new))
    return first_difference(parsed(old), parsed(new)) or first_difference(was, now, "the spelling")


def _at(items: list[Any], index: int) -> Any:
    return items[index] if index < len(items) else ABSENT


def shown(value: Any, start: int = 0) -> str:
    if value is ABSENT:
        return "nothing"
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    part = ("..." if start else "") + text[start : start + _SHOWN] + ("..." if len(text) > start + _SHOWN else "")
    return json.dumps(part, ensure_ascii=False) if isinstance(value, str) else part

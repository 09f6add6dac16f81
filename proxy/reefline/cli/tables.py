"""Plain aligned text for people. Every cell is made printable, since much of it comes from conversations."""

from collections.abc import Iterable, Sequence

from reefline._util.terminal import printable


def cell(value: object) -> str:
    text = f"{value:,}" if isinstance(value, int) else "-" if value is None else str(value)
    return printable(text).replace("\n", r"\n").replace("\t", " ")


def table(rows: Iterable[Sequence[object]], right: Iterable[int] = (), indent: str = "") -> str:
    """`right` numbers the columns that are aligned to the right."""
    cells, right = [[cell(value) for value in row] for row in rows], set(right)
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(indent + line(row, widths, right) for row in cells)


def line(cells: Sequence[str], widths: Sequence[int], right: set[int]) -> str:
    columns = enumerate(zip(cells, widths, strict=True))
    return "  ".join(text.rjust(width) if n in right else text.ljust(width) for n, (text, width) in columns).rstrip()


def percent(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.0%}"


def dollars(amount: float | None) -> str:
    if amount is None:
        return "-"
    return f"{'-' if amount < 0 else ''}${abs(amount):,.{4 if 0 < abs(amount) < 0.1 else 2}f}"


def size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if abs(count) < 1000:
            return f"{count:.{0 if unit == 'B' else 1}f} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"
